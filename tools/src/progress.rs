//! A progress bar for work that turns out to be long.

use std::io::IsTerminal;
use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use ropt::Compiler;

/// Quicker work shows nothing.
const PATIENCE: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);

/// The bar of the task in progress. It is gone before the task's caller can print anything.
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

pub fn show_on_terminal(compiler: &Compiler) {
    if !std::io::stderr().is_terminal() {
        return;
    }
    let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {bar:30} {wide_msg}").expect("it is a template");
    compiler.context().tasks().observe(move |progress| {
        let mut slot = BAR.lock().expect("no holder panics");
        let Some(progress) = progress else { return slot.take().iter().for_each(ProgressBar::finish_and_clear) };
        let bar = slot.get_or_insert_with(|| ProgressBar::hidden().with_style(style.clone()));
        bar.set_length(progress.total as u64);
        bar.set_position(progress.done as u64);
        bar.set_message(progress.activity.to_owned());
    });
    let tick = || {
        loop {
            std::thread::sleep(TICK);
            if let Some(bar) = BAR.lock().expect("no holder panics").as_ref().filter(|bar| bar.elapsed() > PATIENCE) {
                if bar.is_hidden() {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                }
                bar.tick();
            }
        }
    };
    // The thread inherits the blocked signals, so it cannot end the process while that has temporary files.
    ropt::uninterrupted(|| std::thread::spawn(tick));
}
