//! What works on this machine, found by trying it.

use ropt_ir::{Error, Result};
use ropt_lowering::Output;
use ropt_runtime::Array;

use crate::{Backend, Compiler, Options, Target};

/// Long enough for a target with threads to use them.
const LENGTH: usize = 1 << 17;

/// Something that a back end may or may not be able to do on a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ability {
    /// Generating assembly.
    Compile,
    /// Making a file that a program can use: a shared library, or if the target has none, an object.
    Link,
    /// Calling a kernel, with the right result.
    Run,
}

impl Compiler {
    /// Tries a small kernel on the back end's default target, and gives the outcome of each ability.
    pub fn diagnose(&self, backend: &dyn Backend) -> Vec<(Ability, Result<()>)> {
        let options =
            Options { target: Target { family: backend.name().into(), processor: None }, ..Options::default() };
        let source = format!("ENTRY main {{\n x = s32[{LENGTH}] parameter(0)\n ROOT y = s32[{LENGTH}] add(x, x)\n}}");
        let attempt = |ability: Ability| {
            let mut compiled = self.compile(self.parse("", &source)?, &options)?;
            match ability {
                Ability::Compile => compiled.emit(Output::Assembly).map(drop),
                Ability::Link => compiled.emit(backend.library()).map(drop),
                Ability::Run => {
                    let numbers: Vec<i32> = (0..LENGTH as i32).collect();
                    let input = Array::from_slice(&[LENGTH], &numbers).map_err(Error::new)?;
                    let outputs = compiled.load()?.run(&[input]).map_err(Error::new)?;
                    let is_right = outputs[0].values().eq(numbers.iter().map(|&number| f64::from(2 * number)));
                    if is_right { Ok(()) } else { Err(Error::new("a test kernel gave a wrong result")) }
                }
            }
        };
        let abilities = [Ability::Compile, Ability::Link, Ability::Run];
        abilities.into_iter().map(|ability| (ability, self.context().quietly(|| attempt(ability)))).collect()
    }
}
