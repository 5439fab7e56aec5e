// Passes and named pipelines that are written in Rust, in upstream's pass registry and pass manager.

#include "mlir/CAPI/Pass.h"
#include "bridge.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassInstrumentation.h"
#include <list>

struct OptionInfo {
  MlirStringRef name, help;
};

enum PassOutcome { Failed, Changed, Unchanged };

extern "C" {
// Gives a pass's options in full, or a named pipeline's passes. On failure, `text` has the reason.
bool hook_configure(MlirStringRef name, MlirStringRef options, std::string *text, void *pass);
PassOutcome hook_run_pass(MlirStringRef name, MlirStringRef options, MlirOperation op, void **analyses);
void hook_drop_analyses(void *analyses);
void hook_enter_pass(MlirStringRef name, MlirOperation op);
void hook_leave_pass();
}

namespace {

// Holds the analyses that Rust has cached for one op. Rust drops those that its own passes outdate.
struct CachedAnalyses {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CachedAnalyses)
  void *analyses = nullptr;
  bool areCurrent = false;

  CachedAnalyses(Operation *) {}
  ~CachedAnalyses() { hook_drop_analyses(analyses); }
  bool isInvalidated(const AnalysisManager::PreservedAnalyses &) { return !std::exchange(areCurrent, false); }
};

struct DeclaredPass : Pass {
  StringRef name, summary;
  std::vector<OptionInfo> declared;
  std::string settings;
  // Rust reads `settings`. These are for upstream, which prints them in `--help` and in reproducers.
  llvm::StringMap<std::unique_ptr<Option<std::string>>> options;

  DeclaredPass(TypeID id, StringRef name, StringRef summary, ArrayRef<OptionInfo> declared, StringRef settings)
      : Pass(id), name(name), summary(summary), declared(declared), settings(settings) {
    for (OptionInfo option : declared)
      options[unwrap(option.name)] = std::make_unique<Option<std::string>>(*this, unwrap(option.name), llvm::cl::desc(unwrap(option.help)));
  }

  StringRef getName() const override { return name; }
  StringRef getArgument() const override { return name; }
  StringRef getDescription() const override { return summary; }
  bool canScheduleOn(RegisteredOperationName) const override { return true; }
  std::unique_ptr<Pass> clonePass() const override {
    return std::make_unique<DeclaredPass>(getTypeID(), name, summary, declared, settings);
  }

  LogicalResult initializeOptions(StringRef given, function_ref<LogicalResult(const Twine &)> fail) override {
    std::string problem;
    settings = given;
    return hook_configure(wrap(name), wrap(given), &problem, this) ? success() : fail(problem);
  }

  void runOnOperation() override {
    CachedAnalyses &cache = getAnalysis<CachedAnalyses>();
    PassOutcome outcome = hook_run_pass(wrap(name), wrap(settings), wrap(getOperation()), &cache.analyses);
    cache.areCurrent = outcome == Changed;
    if (outcome == Unchanged) markAllAnalysesPreserved();
    if (outcome == Failed) signalPassFailure();
  }
};

struct Tracker : PassInstrumentation {
  void runBeforePass(Pass *pass, Operation *op) override { hook_enter_pass(wrap(pass->getArgument()), wrap(op)); }
  void runAfterPass(Pass *, Operation *) override { hook_leave_pass(); }
  void runAfterPassFailed(Pass *, Operation *) override { hook_leave_pass(); }
};

} // namespace

extern "C" {

void bridge_register_pass(MlirStringRef name, MlirStringRef summary, const OptionInfo *first, size_t count) {
  static TypeIDAllocator ids;
  registerPass([=, id = ids.allocate(), options = std::vector(first, first + count)] {
    return std::make_unique<DeclaredPass>(id, unwrap(name), unwrap(summary), options, "");
  });
}

void bridge_register_pipeline(MlirStringRef name, MlirStringRef summary, const OptionInfo *first, size_t count) {
  auto expand = [=](OpPassManager &manager, StringRef options, function_ref<LogicalResult(const Twine &)> fail) {
    std::string text;
    return hook_configure(name, wrap(options), &text, nullptr) ? parsePassPipeline(text, manager) : fail(text);
  };
  auto describe = [declared = std::vector(first, first + count)](function_ref<void(const detail::PassOptions &)> show) {
    detail::PassOptions all;
    std::list<detail::PassOptions::Option<std::string>> options;
    for (OptionInfo option : declared) options.emplace_back(all, unwrap(option.name), llvm::cl::desc(unwrap(option.help)));
    show(all);
  };
  registerPassPipeline(unwrap(name), unwrap(summary), expand, describe);
}

void bridge_set_option(DeclaredPass *pass, MlirStringRef name, MlirStringRef value) {
  *pass->options[unwrap(name)] = unwrap(value).str();
}

void bridge_track_passes(MlirPassManager manager) { unwrap(manager)->addInstrumentation(std::make_unique<Tracker>()); }
}
