// Dialects, ops, types and attributes whose behaviour is defined in Rust.

#include "bridge.h"
#include "mlir-c/Diagnostics.h"
#include "mlir/CAPI/Rewrite.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/ExtensibleDialect.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Interfaces/CallInterfaces.h"
#include "mlir/Transforms/InliningUtils.h"

// The bits that `capabilities` in `src/dialect/load.rs` sets.
enum Capability {
  Commutative, Terminator, Constant, Isolated, NoTerminator, RecursiveEffects, HoldsSymbols, Symbol, Callable, Call,
  Branch, Effects, Syntax, Defaults, Folds,
};

struct Span {
  unsigned start, length;
  int segment; // The position in `operandSegmentSizes`, or -1 if the op has none.
};

extern "C" {
void hook_populate_dialect(Definition dialect, void *loading);
bool hook_verify_structure(MlirOperation op);
bool hook_verify(MlirOperation op);
bool hook_verify_call(MlirOperation op, MlirOperation callee);
bool hook_verify_parameters(Definition, const MlirAttribute *, size_t, std::string *problem);
void hook_print_parameters(const MlirAttribute *, size_t, std::string *text);
void hook_print_op(MlirOperation op, OpAsmPrinter *printer);
void hook_default_attributes(Definition op, MlirContext context, NamedAttrList *attributes);
void hook_fold(MlirOperation op, const MlirAttribute *constants, List results);
MlirOperation hook_materialize_constant(Definition dialect, MlirAttribute value, MlirType type, MlirLocation location);
void hook_add_patterns(Definition op, MlirContext context, MlirRewritePatternSet patterns);
void hook_effects(MlirOperation op, List effects);
bool hook_is_speculatable(MlirOperation op);
bool hook_may_inline(MlirOperation op);
MlirStringRef hook_cast_op(Definition dialect);
Span hook_successor_operands(MlirOperation op, unsigned successor);
}

namespace {

// The trait by which an op is known to be declared in Rust.
template <typename> struct IsDeclared {};

// Gives upstream's interfaces the methods of a generated op class, for ops that follow upstream's naming of attributes.
struct AnyOp : Op<AnyOp, SymbolOpInterface::Trait, SymbolUserOpInterface::Trait, CallOpInterface::Trait,
                  CallableOpInterface::Trait, BranchOpInterface::Trait> {
  using Op::Op;
  static bool classof(Operation *) { return true; }

  template <typename T> T attr(StringRef name) { return (*this)->getAttrOfType<T>(name); }
  ArrayAttr getArgAttrsAttr() { return attr<ArrayAttr>("arg_attrs"); }
  ArrayAttr getResAttrsAttr() { return attr<ArrayAttr>("res_attrs"); }
  void setArgAttrsAttr(ArrayAttr attrs) { (*this)->setAttr("arg_attrs", attrs); }
  void setResAttrsAttr(ArrayAttr attrs) { (*this)->setAttr("res_attrs", attrs); }
  Attribute removeArgAttrsAttr() { return (*this)->removeAttr("arg_attrs"); }
  Attribute removeResAttrsAttr() { return (*this)->removeAttr("res_attrs"); }

  FunctionType signature() { return cast<FunctionType>(attr<TypeAttr>("function_type").getValue()); }
  ArrayRef<Type> getArgumentTypes() { return signature().getInputs(); }
  ArrayRef<Type> getResultTypes() { return signature().getResults(); }
  Region *getCallableRegion() { return (*this)->getRegion(0).empty() ? nullptr : &(*this)->getRegion(0); }

  CallInterfaceCallable getCallableForCallee() { return attr<SymbolRefAttr>("callee"); }
  void setCalleeFromCallable(CallInterfaceCallable callee) { (*this)->setAttr("callee", cast<SymbolRefAttr>(callee)); }
  OperandRange getArgOperands() { return (*this)->getOperands(); }
  MutableOperandRange getArgOperandsMutable() { return MutableOperandRange(getOperation()); }
  LogicalResult verifySymbolUses(SymbolTableCollection &symbols) {
    Operation *callee = symbols.lookupNearestSymbolFrom(*this, attr<SymbolRefAttr>("callee"));
    return success(hook_verify_call(wrap(getOperation()), wrap(callee)));
  }

  SuccessorOperands getSuccessorOperands(unsigned successor) {
    Span span = hook_successor_operands(wrap(getOperation()), successor);
    SmallVector<MutableOperandRange::OperandSegment> segments;
    if (span.segment >= 0)
      segments.emplace_back(span.segment, *(*this)->getAttrDictionary().getNamed("operandSegmentSizes"));
    return SuccessorOperands(MutableOperandRange(*this, span.start, span.length, segments));
  }

  void getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) { hook_effects(wrap(getOperation()), &effects); }
  Speculation::Speculatability getSpeculatability() {
    return hook_is_speculatable(wrap(getOperation())) ? Speculation::RecursivelySpeculatable : Speculation::NotSpeculatable;
  }
};

struct DeclaredOp : OperationName::Impl {
  uint32_t capabilities;

  DeclaredOp(StringRef name, Dialect *dialect, Definition definition, uint32_t capabilities)
      : Impl(name, dialect, TypeID::getFromOpaquePointer(definition), detail::InterfaceMap()), capabilities(capabilities) {
    if (can(Effects)) implement<MemoryEffectOpInterface, ConditionallySpeculatable>();
    if (can(Symbol)) implement<SymbolOpInterface>();
    if (can(Callable)) implement<ArgAndResultAttrsOpInterface, CallableOpInterface>();
    if (can(Call)) implement<ArgAndResultAttrsOpInterface, CallOpInterface, SymbolUserOpInterface>();
    if (can(Branch)) implement<BranchOpInterface>();
  }

  bool can(Capability capability) const { return capabilities >> capability & 1; }
  template <typename... Interfaces> void implement() {
    interfaceMap.insertModels<typename Interfaces::template Model<AnyOp>...>();
  }

  bool hasTrait(TypeID id) override {
    return id == TypeID::get<IsDeclared>() || (can(Commutative) && id == TypeID::get<OpTrait::IsCommutative>()) ||
           (can(Terminator) && id == TypeID::get<OpTrait::IsTerminator>()) ||
           (can(Constant) && id == TypeID::get<OpTrait::ConstantLike>()) ||
           (can(Isolated) && id == TypeID::get<OpTrait::IsIsolatedFromAbove>()) ||
           (can(NoTerminator) && id == TypeID::get<OpTrait::NoTerminator>()) ||
           (can(RecursiveEffects) && id == TypeID::get<OpTrait::HasRecursiveMemoryEffects>()) ||
           (can(HoldsSymbols) && id == TypeID::get<OpTrait::SymbolTable>());
  }

  LogicalResult verifyInvariants(Operation *op) override {
    return success(hook_verify_structure(wrap(op)) && (!can(Terminator) || succeeded(OpTrait::impl::verifyIsTerminator(op))) &&
                   (!can(Symbol) || succeeded(SymbolOpInterface::Trait<AnyOp>::verifyTrait(op))) &&
                   (!can(Branch) || succeeded(BranchOpInterface::Trait<AnyOp>::verifyTrait(op))));
  }
  LogicalResult verifyRegionInvariants(Operation *op) override {
    return success((!can(Isolated) || succeeded(OpTrait::impl::verifyIsIsolatedFromAbove(op))) &&
                   (!can(HoldsSymbols) || succeeded(detail::verifySymbolTable(op))) && hook_verify(wrap(op)));
  }

  LogicalResult foldHook(Operation *op, ArrayRef<Attribute> constants, SmallVectorImpl<OpFoldResult> &results) override {
    if (can(Folds)) hook_fold(wrap(op), wrapped(constants).data(), &results);
    if (results.empty() && can(Commutative)) return OpTrait::impl::foldCommutative(op, constants, results);
    return success(!results.empty());
  }
  void getCanonicalizationPatterns(RewritePatternSet &patterns, MLIRContext *context) override {
    hook_add_patterns(typeID.getAsOpaquePointer(), wrap(context), wrap(&patterns));
  }
  void populateDefaultAttrs(const OperationName &, NamedAttrList &attributes) override {
    if (can(Defaults)) hook_default_attributes(typeID.getAsOpaquePointer(), wrap(name.getContext()), &attributes);
  }

  OperationName::ParseAssemblyFn getParseAssemblyFn() override { return parseDeclaredOp; }
  void printAssembly(Operation *op, OpAsmPrinter &printer, StringRef) override {
    if (!can(Syntax)) return printer.printGenericOp(op);
    printer << name.getValue();
    hook_print_op(wrap(op), &printer);
  }

  // There are no properties: every attribute lives in the op's dictionary.
  using EmitError = function_ref<InFlightDiagnostic()>;
  std::optional<Attribute> getInherentAttr(Operation *, StringRef) override { return std::nullopt; }
  void setInherentAttr(Operation *, StringAttr, Attribute) override {}
  void populateInherentAttrs(Operation *, NamedAttrList &) override {}
  LogicalResult verifyInherentAttrs(OperationName, NamedAttrList &, EmitError) override { return success(); }
  int getOpPropertyByteSize() override { return 0; }
  void initProperties(OperationName, OpaqueProperties, OpaqueProperties) override {}
  void deleteProperties(OpaqueProperties) override {}
  void populateDefaultProperties(OperationName, OpaqueProperties) override {}
  LogicalResult setPropertiesFromAttr(OperationName, OpaqueProperties, Attribute, EmitError error) override {
    return error() << "expected attributes in {...}, not properties in <{...}>";
  }
  Attribute getPropertiesAsAttr(Operation *) override { return {}; }
  void copyProperties(OpaqueProperties, OpaqueProperties) override {}
  bool compareProperties(OpaqueProperties, OpaqueProperties) override { return true; }
  llvm::hash_code hashProperties(OpaqueProperties) override { return llvm::hash_code(0); }
};

struct Inliner : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;

  bool isLegalToInline(Operation *call, Operation *callable, bool) const override {
    return !call->hasAttr("no_inline") && !callable->hasAttr("no_inline");
  }
  bool isLegalToInline(Region *, Region *, bool, IRMapping &) const override { return true; }
  bool isLegalToInline(Operation *op, Region *, bool, IRMapping &) const override { return hook_may_inline(wrap(op)); }
  void handleTerminator(Operation *op, ValueRange results) const override {
    for (auto [result, returned] : llvm::zip(results, op->getOperands())) result.replaceAllUsesWith(returned);
  }
  void handleTerminator(Operation *op, Block *next) const override {
    if (op->getNumSuccessors()) return;
    OpBuilder builder(op);
    op->getContext()->loadDialect<cf::ControlFlowDialect>();
    cf::BranchOp::create(builder, op->getLoc(), next, op->getOperands());
    op->erase();
  }
  Operation *materializeCallConversion(OpBuilder &builder, Value input, Type type, Location location) const override {
    StringRef cast = unwrap(hook_cast_op(getDialect()->getTypeID().getAsOpaquePointer()));
    return cast.empty() ? nullptr : builder.create(location, builder.getStringAttr(cast), input, type);
  }
};

// The interface by which a dialect is known to be declared in Rust.
struct IsDeclaredDialect : DialectInterface::Base<IsDeclaredDialect> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(IsDeclaredDialect)
  IsDeclaredDialect(Dialect *dialect) : Base(dialect) {}
};

struct DeclaredDialect : ExtensibleDialect {
  DeclaredDialect(StringRef name, MLIRContext *context, Definition definition)
      : ExtensibleDialect(name, context, TypeID::getFromOpaquePointer(definition)) {
    addInterfaces<Inliner, IsDeclaredDialect>();
    // A hook may look at any part of the module, so no other thread may be changing it.
    context->disableMultithreading();
  }

  template <typename T, typename Parse> T parseNamed(DialectAsmParser &parser, const char *kind, Parse parse) const {
    SMLoc place = parser.getCurrentLocation();
    StringRef name;
    T parsed;
    if (succeeded(parser.parseKeyword(&name)) && !(this->*parse)(name, parser, parsed).has_value())
      parser.emitError(place) << "the dialect '" << getNamespace() << "' has no " << kind << " '" << name << "'";
    return parsed;
  }
  Type parseType(DialectAsmParser &parser) const override {
    return parseNamed<Type>(parser, "type", &DeclaredDialect::parseOptionalDynamicType);
  }
  Attribute parseAttribute(DialectAsmParser &parser, Type) const override {
    return parseNamed<Attribute>(parser, "attribute", &DeclaredDialect::parseOptionalDynamicAttr);
  }
  void printType(Type type, DialectAsmPrinter &printer) const override { (void)printIfDynamicType(type, printer); }
  void printAttribute(Attribute attr, DialectAsmPrinter &printer) const override { (void)printIfDynamicAttr(attr, printer); }

  Operation *materializeConstant(OpBuilder &builder, Attribute value, Type type, Location location) override {
    Operation *op = unwrap(hook_materialize_constant(getTypeID().getAsOpaquePointer(), wrap(value), wrap(type), wrap(location)));
    return op ? builder.insert(op) : nullptr;
  }
};

bool isDeclared(Dialect &dialect) { return dialect.getRegisteredInterface<IsDeclaredDialect>(); }

template <typename Kind> std::unique_ptr<Kind> parametric(ExtensibleDialect *dialect, StringRef name, Definition definition) {
  return Kind::get(
      name, dialect,
      [=](function_ref<InFlightDiagnostic()> error, ArrayRef<Attribute> parameters) -> LogicalResult {
        std::string problem;
        if (hook_verify_parameters(definition, wrapped(parameters).data(), parameters.size(), &problem)) return success();
        return error() << problem;
      },
      [=](AsmParser &parser, SmallVectorImpl<Attribute> &parameters) { return parseParameters(definition, parser, parameters); },
      [=](AsmPrinter &printer, ArrayRef<Attribute> parameters) {
        std::string text;
        hook_print_parameters(wrapped(parameters).data(), parameters.size(), &text);
        printer << text;
      });
}

} // namespace

// A declared type or attribute. `dialect` is null for any other.
struct Parametric {
  Definition dialect;
  MlirStringRef name;
  const MlirAttribute *parameters;
  size_t count;
};

template <typename Kind> static Parametric describe(Dialect &dialect, Kind *definition, ArrayRef<Attribute> parameters) {
  auto *first = reinterpret_cast<const MlirAttribute *>(parameters.data());
  return {dialect.getTypeID().getAsOpaquePointer(), wrap(definition->getName()), first, parameters.size()};
}

extern "C" {

void bridge_register_dialect(MlirDialectRegistry registry, MlirStringRef name, Definition definition) {
  TypeID id = TypeID::getFromOpaquePointer(definition);
  unwrap(registry)->insert(id, unwrap(name), [=](MLIRContext *context) {
    return context->getOrLoadDialect(unwrap(name), id, [=] {
      auto dialect = std::make_unique<DeclaredDialect>(unwrap(name), context, definition);
      hook_populate_dialect(definition, static_cast<ExtensibleDialect *>(dialect.get()));
      return dialect;
    });
  });
}

void bridge_add_op(ExtensibleDialect *dialect, MlirStringRef name, Definition definition, uint32_t capabilities) {
  RegisteredOperationName::insert(std::make_unique<DeclaredOp>(unwrap(name), dialect, definition, capabilities), {});
}

void bridge_add_parametric(ExtensibleDialect *dialect, MlirStringRef name, Definition definition, bool isType) {
  if (isType) dialect->registerDynamicType(parametric<DynamicTypeDefinition>(dialect, unwrap(name), definition));
  else dialect->registerDynamicAttr(parametric<DynamicAttrDefinition>(dialect, unwrap(name), definition));
}

bool bridge_has_declared_dialects(MlirContext context) {
  return llvm::any_of(unwrap(context)->getLoadedDialects(), [](Dialect *dialect) { return isDeclared(*dialect); });
}

Definition bridge_dialect_definition(MlirDialect dialect) {
  return isDeclared(*unwrap(dialect)) ? unwrap(dialect)->getTypeID().getAsOpaquePointer() : nullptr;
}

Definition bridge_op_definition(MlirOperation op) {
  return unwrap(op)->hasTrait<IsDeclared>() ? unwrap(op)->getName().getTypeID().getAsOpaquePointer() : nullptr;
}

Parametric bridge_read_type(MlirType raw) {
  auto type = dyn_cast<DynamicType>(unwrap(raw));
  return type && isDeclared(type.getDialect()) ? describe(type.getDialect(), type.getTypeDef(), type.getParams()) : Parametric{};
}

Parametric bridge_read_attr(MlirAttribute raw) {
  auto attr = dyn_cast<DynamicAttr>(unwrap(raw));
  return attr && isDeclared(attr.getDialect()) ? describe(attr.getDialect(), attr.getAttrDef(), attr.getParams()) : Parametric{};
}

MlirType bridge_make_type(MlirDialect dialect, MlirStringRef name, const MlirAttribute *parameters, size_t count) {
  auto *definition = static_cast<ExtensibleDialect *>(unwrap(dialect))->lookupTypeDefinition(unwrap(name));
  return wrap(DynamicType::get(definition, unwrapped<Attribute>(parameters, count)));
}

MlirAttribute bridge_make_attr(MlirDialect dialect, MlirStringRef name, const MlirAttribute *parameters, size_t count) {
  auto *definition = static_cast<ExtensibleDialect *>(unwrap(dialect))->lookupAttrDefinition(unwrap(name));
  return wrap(DynamicAttr::get(definition, unwrapped<Attribute>(parameters, count)));
}

void bridge_push_text(std::string *text, MlirStringRef more) { *text += unwrap(more); }

void bridge_push_attribute(SmallVectorImpl<Attribute> *list, MlirAttribute attr) { list->push_back(unwrap(attr)); }

// One of `value` and `constant` is null.
void bridge_push_folded(SmallVectorImpl<OpFoldResult> *list, MlirValue value, MlirAttribute constant) {
  list->push_back(value.ptr ? OpFoldResult(unwrap(value)) : OpFoldResult(unwrap(constant)));
}

void bridge_push_default(NamedAttrList *list, MlirStringRef name, MlirAttribute value) {
  if (!list->get(unwrap(name))) list->set(unwrap(name), unwrap(value));
}

// `position` counts the op's operands and then its results. It is negative for an effect on no value in particular.
void bridge_push_effect(SmallVectorImpl<MemoryEffects::EffectInstance> *list, unsigned kind, MlirOperation raw, int position) {
  using namespace MemoryEffects;
  Effect *effects[] = {Read::get(), Write::get(), Allocate::get(), Free::get()};
  Operation *op = unwrap(raw);
  int operands = op->getNumOperands();
  if (position < 0) list->emplace_back(effects[kind]);
  else if (position < operands) list->emplace_back(effects[kind], &op->getOpOperand(position));
  else list->emplace_back(effects[kind], op->getResult(position - operands));
}

bool bridge_is_isolated(MlirOperation op) { return unwrap(op)->hasTrait<OpTrait::IsIsolatedFromAbove>(); }

// Empty if the resource was left out of the file.
MlirStringRef bridge_resource_bytes(MlirAttribute attr) {
  AsmResourceBlob *blob = cast<DenseResourceElementsAttr>(unwrap(attr)).getRawHandle().getBlob();
  return blob ? MlirStringRef{blob->getData().data(), blob->getData().size()} : MlirStringRef{nullptr, 0};
}

bool bridge_is_callable(MlirOperation op) { return isa<CallableOpInterface>(unwrap(op)); }

void bridge_drop_references(MlirOperation op) { unwrap(op)->dropAllReferences(); }

// The first message has the severity, and the others are its notes.
void bridge_emit(MlirDiagnosticSeverity severity, const MlirLocation *places, const MlirStringRef *messages, size_t count) {
  Location place = unwrap(places[0]);
  InFlightDiagnostic diagnostic = severity == MlirDiagnosticError     ? emitError(place)
                                  : severity == MlirDiagnosticWarning ? emitWarning(place)
                                                                      : emitRemark(place);
  diagnostic << unwrap(messages[0]).str();
  for (size_t note = 1; note < count; note++) diagnostic.attachNote(unwrap(places[note])) << unwrap(messages[note]).str();
}
}
