//! 32-bit loop counters, which are all that Hexagon's hardware loops take.
//!
//! `index` itself keeps its 64 bits, since programs compute with it. LLVM narrows what ends in an address.

use ropt_dialects::arith::{self, Expr};
use ropt_dialects::func;
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Scalar};
use ropt_passes::ENTRY;

/// Leaves room for a bound that is the sum of a few constants.
const MAX_CONSTANT: i64 = 1 << 28;

#[derive(Default)]
pub(crate) struct NarrowCounters;

impl Configurable for NarrowCounters {
    const NAME: &'static str = "ropt-hvx-counters";
    const SUMMARY: &'static str = "Makes the loops of generated kernels count in `i32`.";
}

impl Pass for NarrowCounters {
    fn run(&self, root: Op) -> Result<()> {
        let is_small = |op: &Op| {
            let number = arith::constant_number(op.result()).filter(|number| number.ty() == Scalar::Index);
            number.is_none_or(|number| number.signed().unsigned_abs() < MAX_CONSTANT as u64)
        };
        for function in root.find("func.func").into_iter().filter(|&function| func::name(function) != ENTRY) {
            if function.find("arith.constant").iter().all(is_small) {
                function.find("scf.for").into_iter().for_each(narrow);
            }
        }
        Ok(())
    }
}

fn narrow(for_loop: Op) {
    let (index, mut operands) = (for_loop.body().arguments()[0], for_loop.operands());
    if index.ty() != Scalar::Index.into() {
        return;
    }
    for bound in &mut operands[..3] {
        *bound = Expr::new(Builder::before(for_loop), *bound).resize(Scalar::I32).value();
    }
    for_loop.set_operands(&operands);
    index.set_type(Scalar::I32.into());
    let cast = Builder::at_start(for_loop.body()).op("arith.index_cast").operands(&[index]).value(Scalar::Index);
    index.replace_uses(cast);
    cast.producer().expect("it was just built").set_operands(&[index]);
}
