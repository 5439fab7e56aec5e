// The primitives of MLIR's parser and printer, from which Rust reads and writes an op's own syntax.

#include "bridge.h"
#include "mlir/IR/OpImplementation.h"

// The state of parsing one op, type or attribute. Rust names a parsed operand by its position in `operands`.
struct Parser {
  AsmParser &base;
  OperationState *state;
  SMLoc start = base.getCurrentLocation();
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  SmallVector<OpAsmParser::Argument> arguments;

  OpAsmParser &op() { return static_cast<OpAsmParser &>(base); }
};

enum Outcome { Failed = -1, Absent, Parsed };

static Outcome outcome(OptionalParseResult result) { return !result.has_value() ? Absent : failed(*result) ? Failed : Parsed; }

extern "C" bool hook_parse_op(Definition op, MlirContext context, Parser *parser);
extern "C" bool hook_parse_parameters(Definition definition, MlirContext context, Parser *parser, List parameters);

ParseResult parseDeclaredOp(OpAsmParser &base, OperationState &state) {
  Parser parser{base, &state};
  return success(hook_parse_op(state.name.getTypeID().getAsOpaquePointer(), wrap(base.getContext()), &parser));
}

ParseResult parseParameters(Definition definition, AsmParser &base, SmallVectorImpl<Attribute> &parameters) {
  Parser parser{base, nullptr};
  return success(hook_parse_parameters(definition, wrap(base.getContext()), &parser, &parameters));
}

extern "C" {

// Reports an error at the next token, or else at the start of what is being parsed.
void bridge_parse_error(Parser *p, MlirStringRef message, bool atNextToken) {
  p->base.emitError(atNextToken ? p->base.getCurrentLocation() : p->start) << unwrap(message).str();
}

// Takes a keyword or a piece of punctuation, if it comes next.
bool bridge_parse_literal(Parser *p, MlirStringRef text) {
  using P = AsmParser;
  auto punctuation = StringSwitch<ParseResult (P::*)()>(unwrap(text))
                         .Case("(", &P::parseOptionalLParen).Case(")", &P::parseOptionalRParen)
                         .Case("[", &P::parseOptionalLSquare).Case("]", &P::parseOptionalRSquare)
                         .Case("{", &P::parseOptionalLBrace).Case("}", &P::parseOptionalRBrace)
                         .Case("<", &P::parseOptionalLess).Case(">", &P::parseOptionalGreater)
                         .Case(",", &P::parseOptionalComma).Case(":", &P::parseOptionalColon)
                         .Case("=", &P::parseOptionalEqual).Case("->", &P::parseOptionalArrow)
                         .Case("+", &P::parseOptionalPlus).Case("*", &P::parseOptionalStar)
                         .Case("?", &P::parseOptionalQuestion).Case("|", &P::parseOptionalVerticalBar)
                         .Default(nullptr);
  return succeeded(punctuation ? (p->base.*punctuation)() : p->base.parseOptionalKeyword(unwrap(text)));
}

Outcome bridge_parse_operand(Parser *p) {
  OpAsmParser::UnresolvedOperand operand;
  Outcome found = outcome(p->op().parseOptionalOperand(operand));
  if (found == Parsed) p->operands.push_back(operand);
  return found;
}

Outcome bridge_parse_type(Parser *p, MlirType *raw) {
  Type type;
  Outcome found = outcome(p->base.parseOptionalType(type));
  *raw = wrap(type);
  return found;
}

// These three return null after an error. With a `type`, the attribute is written without one.
MlirAttribute bridge_parse_attribute(Parser *p, MlirType type) {
  Attribute attr;
  return wrap(p->base.parseAttribute(attr, unwrap(type)) ? Attribute() : attr);
}

MlirAttribute bridge_parse_keyword(Parser *p) {
  std::string word;
  return wrap(p->base.parseKeywordOrString(&word) ? Attribute() : StringAttr::get(p->base.getContext(), word));
}

MlirAttribute bridge_parse_symbol_name(Parser *p) {
  StringAttr name;
  return wrap(p->base.parseSymbolName(name) ? Attribute() : name);
}

MlirAttribute bridge_parse_dictionary(Parser *p, bool withKeyword) {
  NamedAttrList attrs;
  bool hasFailed = failed(withKeyword ? p->base.parseOptionalAttrDictWithKeyword(attrs) : p->base.parseOptionalAttrDict(attrs));
  return wrap(hasFailed ? Attribute() : attrs.getDictionary(p->base.getContext()));
}

// Parses `%name: type`, as an argument of the next region's first block.
Outcome bridge_parse_argument(Parser *p, MlirType *type) {
  OpAsmParser::Argument argument;
  Outcome found = outcome(p->op().parseOptionalArgument(argument, /*allowType=*/true));
  if (found == Parsed) p->arguments.push_back(argument);
  *type = wrap(argument.type);
  return found;
}

void bridge_add_regions(Parser *p, size_t count) {
  while (p->state->regions.size() < count) p->state->addRegion();
}

Outcome bridge_parse_region(Parser *p, size_t position) {
  std::unique_ptr<Region> region;
  Outcome found = outcome(p->op().parseOptionalRegion(region, std::exchange(p->arguments, {})));
  if (found != Parsed) return found;
  // An empty region is not printed at all, so `{}` stands for one empty block.
  if (region->empty()) region->emplaceBlock();
  bridge_add_regions(p, position + 1);
  p->state->regions[position] = std::move(region);
  return Parsed;
}

Outcome bridge_parse_successor(Parser *p, MlirBlock *raw) {
  Block *block = nullptr;
  Outcome found = outcome(p->op().parseOptionalSuccessor(block));
  *raw = wrap(block);
  return found;
}

bool bridge_add_operand(Parser *p, size_t position, MlirType type) {
  return succeeded(p->op().resolveOperand(p->operands[position], unwrap(type), p->state->operands));
}

void bridge_add_result(Parser *p, MlirType type) { p->state->addTypes(unwrap(type)); }

void bridge_add_successor(Parser *p, MlirBlock block) { p->state->addSuccessors(unwrap(block)); }

void bridge_add_attribute(Parser *p, MlirStringRef name, MlirAttribute attr) { p->state->addAttribute(unwrap(name), unwrap(attr)); }

void bridge_print_text(OpAsmPrinter *p, MlirStringRef text) { *p << unwrap(text); }

void bridge_print_operand(OpAsmPrinter *p, MlirValue value) { p->printOperand(unwrap(value)); }

void bridge_print_argument(OpAsmPrinter *p, MlirValue value) { p->printRegionArgument(cast<BlockArgument>(unwrap(value))); }

void bridge_print_type(OpAsmPrinter *p, MlirType type) { p->printType(unwrap(type)); }

void bridge_print_attribute(OpAsmPrinter *p, MlirAttribute attr) { p->printAttribute(unwrap(attr)); }

void bridge_print_successor(OpAsmPrinter *p, MlirBlock block) { p->printSuccessor(unwrap(block)); }

void bridge_print_region(OpAsmPrinter *p, MlirRegion region, bool withArguments) { p->printRegion(*unwrap(region), withArguments); }

void bridge_print_dictionary(OpAsmPrinter *p, MlirOperation op, const MlirStringRef *omitted, size_t count, bool withKeyword) {
  SmallVector<StringRef> names = unwrapped<StringRef>(omitted, count);
  if (withKeyword) p->printOptionalAttrDictWithKeyword(unwrap(op)->getAttrs(), names);
  else p->printOptionalAttrDict(unwrap(op)->getAttrs(), names);
}
}
