//! Tests of the commands.

mod calling;
mod explain;
mod shell;
mod terminal;
