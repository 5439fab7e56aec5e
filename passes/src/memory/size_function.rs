//! The function that checks a call's open sizes, and computes all that the C interface needs of them.
//!
//! It is scalar arithmetic, made before level 3 so that each target lowers it like any other. It takes the open
//! dimensions of the inputs, fills a [table](SizeTable), and returns 0 or the number of a message. No input can make it
//! trap or give a wrapped result: wherever the symbols' ranges do not rule out an overflow, it tests for one.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::{func, memref};
use ropt_ir::{Builder, Factor, Number, Op, Scalar, Size, SizeSymbol, Type};

use super::slots::Slots;
use crate::{Condition, Interface, SizeRules, Solution};

/// `(dimensions: memref<Nxi64>, table: memref<Mxi64>) -> i64`
pub const SIZE_FUNCTION: &str = "ropt.sizes";
/// The sum of two numbers below this magnitude cannot overflow.
const SAFE: i64 = 1 << 61;
/// The bytes of the largest array. Even a thousand workers with this much each do not overflow the workspace's size.
const MAX_BYTES: i64 = 8 * SizeSymbol::LIMIT;

/// What [`SIZE_FUNCTION`] takes and gives.
#[doc(hidden)]
pub struct SizeTable {
    /// The input and the dimension of each number that it takes.
    pub dimensions: Vec<(usize, usize)>,
    /// The sizes that follow the workspace's two entries: the symbols, the outputs' dimensions, and the arrays' bytes.
    sizes: Vec<Size>,
    /// By their number less 1. Those of the conditions come first, and then one for a workspace that is too large.
    pub messages: Vec<String>,
}

impl SizeTable {
    /// The positions of the bytes that the open sizes add to the workspace's two parts.
    pub const SHARED: usize = 0;
    pub const PER_WORKER: usize = 1;

    pub fn new(interface: &Interface, rules: &SizeRules) -> Self {
        let (arrays, count) = (interface.arrays(), interface.inputs.len());
        let dimensions = rules.conditions.iter().filter_map(|(condition, _)| match *condition {
            Condition::Dimension { input, dim, .. } => Some((input, dim)),
            Condition::NotNegative(_) => None,
        });
        let symbols = interface.symbols().into_iter().map(|symbol| Size::from(symbol.clone())).collect_vec();
        let outputs = arrays[count..].iter().flat_map(|array| &array.shape).map(|&size| Size(size));
        let sizes = symbols.iter().copied().chain(outputs).chain(arrays.iter().map(|array| array.bytes()));
        let origins = rules.origins(interface, symbols.iter().fold(Size(0), |sum, &symbol| sum + symbol), None);
        let messages = rules.conditions.iter().map(|(_, message)| message.clone());
        Self {
            dimensions: dimensions.collect(),
            sizes: sizes.filter(|size| size.is_open()).unique().collect(),
            messages: messages.chain([format!("the intermediate arrays are too large{origins}")]).collect(),
        }
    }

    /// The number of entries.
    pub fn length(&self) -> usize {
        2 + self.sizes.len()
    }

    /// Where the table has an open size.
    pub fn position(&self, size: Size) -> Option<usize> {
        Some(2 + self.sizes.iter().position(|&known| known == size)?)
    }
}

/// Adds the function before `main`. `parts` are the slots that workers share, and those of each worker.
pub(super) fn add<'m>(main: Op<'m>, interface: &Interface, rules: &SizeRules, parts: [&Slots; 2]) {
    let table = SizeTable::new(interface, rules);
    let types = [table.dimensions.len(), table.length()].map(|length| Type::MemRef(vec![length as i64], Scalar::I64));
    // It stays public, since nothing calls it before the C interface is added.
    let function = func::function(Builder::before(main), SIZE_FUNCTION, &types, &[Scalar::I64.into()]);
    let (b, arguments) = (Builder::at_end(function.body()), function.body().arguments());
    let load = |position| Expr::new(b, memref::load(b, arguments[0], &[arith::index(b, position)]));
    let given: HashMap<_, _> = izip!(table.dimensions.iter().copied(), (0..).map(load)).collect();

    let zero = Expr::number(b, Number::int(Scalar::I64, 0));
    let mut checked = Checked { zero, known: HashMap::new() };
    for &Solution { symbol, input, dim, coefficient, rest } in &rules.solutions {
        let mut value = given[&(input, dim)];
        if rest != Size(0) {
            value = value - checked.value(rest).number;
        }
        value = if coefficient < 0 { -value } else { value }.max(0);
        if coefficient.abs() != 1 {
            value = value.binary(ScalarOp::DivUI, coefficient.abs());
        }
        let number = value.max(symbol.min).min(symbol.max);
        checked.known.insert(symbol.clone().into(), Guarded { number, overflows: None });
    }
    let mut failures = Vec::new();
    for (condition, _) in &rules.conditions {
        let (Condition::Dimension { size, .. } | Condition::NotNegative(size)) = *condition;
        let Guarded { number, overflows } = checked.value(size);
        let fails = match *condition {
            Condition::Dimension { input, dim, .. } => number.ne(given[&(input, dim)]) | number.lt(0),
            Condition::NotNegative(_) => number.lt(0),
        };
        failures.push(overflows.map_or(fails, |overflows| fails | overflows));
    }

    let mut is_too_large = zero.ne(zero);
    let mut limited = |Guarded { number, overflows }: Guarded<'m>| {
        is_too_large = overflows.into_iter().fold(is_too_large | number.gt(MAX_BYTES), |any, it| any | it);
        number
    };
    let mut entries = Vec::new();
    for slots in parts {
        let end = slots.offsets(zero, |size| limited(checked.value(size))).pop().expect("there is an end");
        entries.push(limited(Guarded { number: end, overflows: None }));
    }
    entries.extend(table.sizes.iter().map(|&size| limited(checked.value(size))));
    failures.push(is_too_large);
    for (position, entry) in izip!(0.., entries) {
        memref::store(b, entry.value(), arguments[1], &[arith::index(b, position)]);
    }
    let numbered = failures.into_iter().enumerate().rev();
    let first = numbered.fold(zero, |later, (position, fails)| later.unless(fails, position as i64 + 1));
    func::return_values(b, &[first.value()]);
}

/// A size's value. Unless it overflows, its magnitude is at most [`SAFE`].
#[derive(Clone, Copy)]
struct Guarded<'m> {
    number: Expr<'m>,
    /// `None` if it never does.
    overflows: Option<Expr<'m>>,
}

/// As `size::Evaluator`, for sizes that are not yet known to be in range.
struct Checked<'m> {
    zero: Expr<'m>,
    known: HashMap<Size, Guarded<'m>>,
}

impl<'m> Checked<'m> {
    fn value(&mut self, size: Size) -> Guarded<'m> {
        if let Some(&known) = self.known.get(&size) {
            return known;
        }
        let may_overflow = size.bounds().min < -SAFE || size.bounds().max > SAFE;
        let add = |x: Expr<'m>, y: Expr<'m>| {
            let sum = x + y;
            (sum, may_overflow.then(|| sum.abs().gt(SAFE)))
        };
        // The bits of a product are at most those of its factors together.
        let multiply = |x: Expr<'m>, y: Expr<'m>| {
            let zeros = |factor: Expr<'m>| factor.abs().unary(ScalarOp::Ctlz);
            (x * y, may_overflow.then(|| (zeros(x) + zeros(y)).lt(128 - i64::from(SAFE.ilog2()))))
        };
        let value = match size.open_terms() {
            [] => Guarded { number: self.zero.constant(size.0), overflows: None },
            _ if size.offset() != 0 => self.combine(size - size.offset(), Size(size.offset()), add),
            [(factors, 1)] => match factors[..] {
                [Factor::Min(x, y)] => self.combine(Size(x), Size(y), |x, y| (x.min(y), None)),
                [Factor::Max(x, y)] => self.combine(Size(x), Size(y), |x, y| (x.max(y), None)),
                [Factor::Quotient(x, y)] => self.combine(Size(x), Size(y), |x, y| {
                    let sign = x.binary(ScalarOp::ShRSI, 63);
                    ((x ^ sign).binary(ScalarOp::DivUI, y.max(1)) ^ sign, None)
                }),
                [ref other] => unreachable!("{other:?} has a solution"),
                _ => self.combine(Size::of_factors(&factors[..1]), Size::of_factors(&factors[1..]), multiply),
            },
            [(factors, coefficient)] => self.combine(Size::of_factors(factors), Size(*coefficient), multiply),
            [.., (factors, coefficient)] => {
                let last = Size::of_factors(factors) * *coefficient;
                self.combine(size - last, last, add)
            }
        };
        self.known.insert(size, value);
        value
    }

    fn combine(
        &mut self,
        first: Size,
        second: Size,
        apply: impl FnOnce(Expr<'m>, Expr<'m>) -> (Expr<'m>, Option<Expr<'m>>),
    ) -> Guarded<'m> {
        let (first, second) = (self.value(first), self.value(second));
        let (number, overflows) = apply(first.number, second.number);
        let overflows = [first.overflows, second.overflows, overflows].into_iter().flatten().reduce(|any, it| any | it);
        Guarded { number, overflows }
    }
}
