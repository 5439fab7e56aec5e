//! Making every buffer die in the block that allocates it, so that it can have a fixed place.

use indexmap::IndexSet;
use itertools::izip;
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Type, Value};

#[derive(Default)]
pub(crate) struct BoundLifetimes;

impl Configurable for BoundLifetimes {
    const NAME: &'static str = "ropt-bound-lifetimes";
    const SUMMARY: &'static str = "Keeps buffers from outliving their block: a branch's result is allocated before the branch, and a loop's is copied into the buffer that the loop carries.";
}

impl Pass for BoundLifetimes {
    fn run(&self, root: Op) -> Result<()> {
        root.find("memref.alloc").into_iter().try_for_each(bound)
    }
}

fn bound(alloc: Op) -> Result<()> {
    loop {
        let Some((block, exit)) = alloc.block().and_then(|block| Some((block, block.terminator()?))) else {
            return Ok(());
        };
        let (aliases, owner, mut yielded) = (aliases(alloc), block.parent(), exit.operands());
        let is_static = matches!(alloc.result().ty(), Type::MemRef(..));
        if !yielded.iter().any(|value| aliases.contains(value)) {
            let is_freed = aliases.iter().flat_map(|alias| alias.users()).any(|user| user.name() == "memref.dealloc");
            if !is_static && !is_freed && owner.blocks().len() <= 2 && exit.dialect() != "cf" {
                Builder::before(exit).op("memref.dealloc").operands(&[alloc.result()]).build();
            }
            return Ok(());
        }
        let carried = block.arguments().split_off(usize::from(owner.name() == "scf.for"));
        let types_match =
            carried.len() == yielded.len() && izip!(&carried, &yielded).all(|(old, new)| old.ty() == new.ty());
        match (owner.name(), exit.name()) {
            ("scf.if" | "scf.index_switch" | "scf.execute_region", _) if is_static => {
                Builder::before(owner).adopt(alloc)
            }
            // Bufferisation has made sure that the loop may write what it carries, and that no other result reads it.
            ("scf.for" | "scf.while", "scf.yield") if is_static && types_match => {
                for (new, old) in izip!(&mut yielded, carried).filter(|(new, _)| aliases.contains(&**new)) {
                    Builder::before(exit).op("memref.copy").operands(&[*new, old]).build();
                    *new = old;
                }
                exit.set_operands(&yielded);
            }
            _ => {
                return Err(alloc.error(format!(
                    "a buffer of type {} cannot be passed out of '{}'",
                    alloc.result().ty(),
                    owner.name()
                )));
            }
        }
    }
}

/// The values in an allocation's block, or nested in it, that may be the same memory.
pub(super) fn aliases(alloc: Op) -> IndexSet<Value> {
    let (mut found, mut visited) = (IndexSet::from([alloc.result()]), 0);
    while let Some(alias) = found.get_index(visited) {
        for user in alias.users() {
            let is_nested_exit =
                user.block().is_some_and(|block| Some(block) != alloc.block() && block.terminator() == Some(user));
            let source = if is_nested_exit { user.parent().unwrap_or(user) } else { user };
            found.extend(
                source
                    .results()
                    .into_iter()
                    .filter(|result| !matches!(result.ty(), Type::Scalar(_) | Type::Vector(..))),
            );
        }
        visited += 1;
    }
    found
}
