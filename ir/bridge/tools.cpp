// Upstream's `mlir-opt` driver with its command line, and upstream's language server.

#include "bridge.h"
#include "mlir/CAPI/Pass.h"
#include "mlir/Debug/Counter.h"
#include "mlir/IR/AsmState.h"
#include "mlir/Support/Timing.h"
#include "mlir/Target/LLVMIR/Dialect/All.h"
#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/MemoryBuffer.h"

namespace cl = llvm::cl;

// What the command line has told upstream's driver.
struct Settings {
  bool allowsUnregistered, verifiesDiagnostics, dumpsPipeline, listsPasses, showsDialects;
};

extern "C" bool hook_prepare_pipeline(MlirContext context, MlirPassManager manager);

static cl::Option *flag(MlirStringRef name) { return cl::getRegisteredOptions().lookup(unwrap(name)); }

static cl::opt<std::string> *input;

extern "C" {

// `version` must be static.
void bridge_add_upstream_flags(MlirDialectRegistry registry, MlirStringRef version) {
  // The flags that exist by now are those of LLVM's code generators, which would bury the others in `--help`.
  for (auto &entry : cl::getRegisteredOptions())
    if (llvm::is_contained(entry.second->Categories, &cl::getGeneralCategory())) entry.second->setHiddenFlag(cl::Hidden);
  // At exit, LLVM would take a closed pipe for a fatal error. The streams are made first, so that they go last.
  llvm::outs().flush(), llvm::errs().flush();
  std::atexit([] { llvm::outs().flush(), llvm::outs().clear_error(), llvm::errs().clear_error(); });
  input = new cl::opt<std::string>(cl::Positional, cl::desc("<input file>"), cl::init("-"));
  cl::SetVersionPrinter([=](raw_ostream &out) { out << unwrap(version) << "\n"; });
  new cl::alias("V", cl::desc("Alias for --version"), cl::aliasopt(*cl::getRegisteredOptions().lookup("version")));
  registerAllToLLVMIRTranslations(*unwrap(registry));
  MlirOptMainConfig::registerCLOptions(*unwrap(registry));
  registerAsmPrinterCLOptions();
  registerMLIRContextCLOptions();
  registerPassManagerCLOptions();
  registerDefaultTimingManagerCLOptions();
  tracing::DebugCounter::registerCLOptions();
}

// The strings must be static. A flag without a name for its value is a switch.
void bridge_add_flag(MlirStringRef name, MlirStringRef value, MlirStringRef help) {
  static cl::OptionCategory own("Options that mlir-opt lacks");
  cl::OptionCategory &category = unwrap(name) == "o" ? cl::getGeneralCategory() : own;
  if (value.length) new cl::opt<std::string>(unwrap(name), cl::value_desc(unwrap(value)), cl::desc(unwrap(help)), cl::cat(category));
  else new cl::opt<bool>(unwrap(name), cl::desc(unwrap(help)), cl::cat(category));
}

bool bridge_parse_flags(int count, const char *const *words, MlirStringRef overview) {
  return cl::ParseCommandLineOptions(count, words, unwrap(overview), &llvm::errs());
}

// Returns -1 if there is no such flag.
int bridge_flag_occurrences(MlirStringRef name) { return flag(name) ? flag(name)->getNumOccurrences() : -1; }

// For these two, the flag must hold its own value, of that type.
bool bridge_switch(MlirStringRef name) { return *static_cast<cl::opt<bool> *>(flag(name)); }

MlirStringRef bridge_flag_text(MlirStringRef name) { return wrap(static_cast<cl::opt<std::string> *>(flag(name))->getValue()); }

MlirStringRef bridge_input_file() { return wrap(input->getValue()); }

Settings bridge_settings(MlirStringCallback take, void *splitMarker, void *irdlFile) {
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  take(wrap(config.inputSplitMarker()), splitMarker);
  take(wrap(config.getIrdlFile()), irdlFile);
  return {config.shouldAllowUnregisteredDialects(), config.shouldVerifyDiagnostics(), config.shouldDumpPassPipeline(),
          config.shouldListPasses(), config.shouldShowDialects()};
}

bool bridge_run_opt(MlirDialectRegistry registry, MlirStringRef name, MlirStringRef source, MlirStringCallback take, void *output) {
  MlirOptMainConfig flags = MlirOptMainConfig::createFromCLOptions(), config = flags;
  config.setPassPipelineSetupFn([&](PassManager &manager) {
    return success(succeeded(flags.setupPassPipeline(manager)) && hook_prepare_pipeline(wrap(manager.getContext()), wrap(&manager)));
  });
  std::string printed;
  llvm::raw_string_ostream stream(printed);
  LogicalResult result = MlirOptMain(stream, llvm::MemoryBuffer::getMemBufferCopy(unwrap(source), unwrap(name)), *unwrap(registry), config);
  take(wrap(printed), output);
  return succeeded(result);
}

bool bridge_is_multithreaded(MlirContext context) { return unwrap(context)->isMultithreadingEnabled(); }

bool bridge_run_language_server(int count, char **words, MlirDialectRegistry registry) {
  return succeeded(MlirLspServerMain(count, words, *unwrap(registry)));
}
}
