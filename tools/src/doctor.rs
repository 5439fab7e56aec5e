//! `ropt doctor`.

use ropt::{Compiler, Result};

pub fn execute(compiler: &Compiler) -> Result<()> {
    let (mut table, mut problems) = (String::from("target    compile   link      run\n"), String::new());
    for &backend in compiler.backends() {
        let outcomes = compiler.diagnose(backend);
        let answers = outcomes.iter().map(|(_, outcome)| if outcome.is_ok() { "yes" } else { "no" });
        let cells: String = [backend.name()].into_iter().chain(answers).map(|cell| format!("{cell:<9} ")).collect();
        table += &format!("{}\n", cells.trim_end());
        // A later ability usually fails for the same reason as an earlier one.
        if let Some((ability, Err(error))) = outcomes.iter().find(|(_, outcome)| outcome.is_err()) {
            let messages: Vec<&str> = error.diagnostics().iter().map(|diagnostic| &*diagnostic.message).collect();
            let verb = format!("{ability:?}").to_lowercase();
            problems += &format!("\n{} cannot {verb}: {}\n", backend.name(), messages.join(": "));
            problems.extend(backend.needs(*ability).map(|needs| format!("  It needs {needs}.\n")));
        }
    }
    crate::print(&(table + &problems))
}
