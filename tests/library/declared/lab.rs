//! A dialect with every feature of `dialect!`.

use ropt::Compiler;
use ropt::dialects::arith::{self, Expr};
use ropt::dialects::dialect;
use ropt::ir::{Attr, Folded, Number, Pattern, Registry, Scalar, Symbol, Type, Value};

dialect! {
    /// For tests.
    pub static LAB = "lab";

    /// Two numbers.
    type Pair = "pair" { element: Type }
    verify: |ty| if matches!(ty.element, Type::Scalar(_)) { Ok(()) } else { Err("needs a scalar".into()) },
    expand: |ty| vec![ty.element.clone(); 2];

    /// The numbers from `low` to `high`.
    attr Range = "range" { low: i64, high: i64 }
    verify: |range| if range.low <= range.high { Ok(()) } else { Err("is empty".into()) };

    /// Which way to go.
    enum Direction { Up = "up", Down = "down" }

    /// A number.
    op Literal = "literal"() { value: Number }
    pure: true,
    traits: [Constant],
    syntax: "$value attr-dict",
    infer: |op| Ok(op.value.ty().into()),
    expand: |b, op| arith::constant(b, op.value());

    /// Adds any number of terms to `first`.
    op Sum = "int.sum"(first, terms*) { scale: i64 = 1, label: Option<String> }
    pure: true,
    traits: [SameType],
    syntax: "$first `(` $terms `)` (`times` $scale^)? (`as` $label^)? attr-dict `:` type($first)",
    fold: fold_sum,
    canonicalize: sum_patterns,
    expand: |b, op| {
        let sum = op.terms().into_iter().fold(Expr::new(b, op.first()), |sum, term| sum + Expr::new(b, term));
        (sum * op.scale()).value()
    };

    /// Has two lists and an optional operand.
    op Choose = "choose"(left*, right*, fallback?) { range: Range, direction: Direction } -> (all*)
    pure: true,
    syntax: "$direction `[` $left `]` `[` $right `]` (`or` $fallback^ `:` type($fallback))? `in` $range attr-dict
        `(` type($left) `)` `(` type($right) `)` `->` type($all)";

    /// Makes a pair.
    op Join = "join"(first, second)
    pure: true,
    syntax: "$first `,` $second attr-dict `:` type($first) `,` type($second)",
    infer: |op| Ok(Pair { element: op.first }.into()),
    expand: |b, op| Value::from_parts(b, &[op.first(), op.second()], op.result().ty());

    /// Takes a pair apart.
    op Split = "split"(pair) -> (first, second)
    pure: true,
    syntax: "$pair attr-dict `:` type($pair)",
    infer: |op| Ok(vec![Pair::cast(&op.pair).ok_or("needs a pair")?.element; 2]),
    expand: |b, op| op.pair().expanded(b);

    /// Reads a buffer.
    op Peek = "peek"(buffer)
    effects: [Read(buffer)],
    syntax: "$buffer attr-dict `:` type($buffer) `->` type($result)";

    /// Writes a buffer.
    op Poke = "poke"(buffer) -> ()
    effects: [Write(buffer)],
    syntax: "$buffer attr-dict `:` type($buffer)";

    /// May do anything.
    op Opaque = "opaque"()
    syntax: "attr-dict `:` type($result)";

    /// Has regions, and their effects.
    op Cases = "cases"()
    regions: [otherwise, cases*],
    pure: true,
    traits: [SingleBlock],
    syntax: "attr-dict-with-keyword `:` type($result) $otherwise (`or` $cases^)?";

    /// Ends a case.
    op Give = "give"(value) -> ()
    pure: true,
    traits: [Terminator, HasParent("lab.cases")],
    syntax: "$value attr-dict `:` type($value)";

    /// Goes to a block.
    op Jump = "jump"(arguments*) -> ()
    successors: [target(arguments)],
    pure: true,
    syntax: "$target (`(` $arguments^ `:` type($arguments) `)`)? attr-dict";

    /// Names a function.
    op Mention = "mention"() { function: Symbol } -> ()
    syntax: "$function attr-dict";
}

fn fold_sum<'m>(op: Sum<'m>, constants: &[Option<Attr>]) -> Option<Folded<'m>> {
    if op.terms().is_empty() && op.scale() == 1 {
        return Some(Folded::Value(op.first()));
    }
    let numbers = constants.iter().map(|constant| match constant {
        Some(Attr::Number(number)) if number.ty() == Scalar::I32 => Some(number.signed()),
        _ => None,
    });
    Some(Folded::Constant(Attr::Number(Number::int(
        Scalar::I32,
        numbers.sum::<Option<i64>>()?.wrapping_mul(op.scale()),
    ))))
}

fn sum_patterns() -> Vec<Pattern<'static>> {
    vec![Pattern::new("flatten-sums", |b, op| {
        let outer = Sum::cast(op)?;
        let inner = Sum::cast(outer.first().producer()?).filter(|inner| inner.scale() == 1)?;
        Sum::inferred(b, inner.first(), &[inner.terms(), outer.terms()].concat(), outer.scale(), outer.label()).ok()
    })]
}

pub fn registry() -> Registry {
    let mut registry = ropt::registry();
    registry.dialect(&LAB);
    registry
}

pub fn compiler() -> Compiler {
    Compiler::with_registry(registry()).unwrap()
}

/// Every op, as it is printed.
pub const EVERYTHING: &str = r#"module {
  func.func @f(%arg0: i32, %arg1: f32, %arg2: memref<4xi32>) -> i32 {
    %0 = lab.literal 7 : i32
    %1 = lab.int.sum %arg0() : i32
    %2 = lab.int.sum %arg0(%0, %1) times 3 as "a \22b\22" {other = 1 : i8} : i32
    %3:2 = lab.choose up[%0, %arg1] [] in <1, 2>(i32, f32) () -> i32, f32
    %4 = lab.choose down[] [%2] or %arg1 : f32 in <-3, -3>() (i32) -> !lab.pair<f32>
    %5 = lab.join %0, %2 : i32, i32
    %6:2 = lab.split %5 : !lab.pair<i32>
    %7 = lab.peek %arg2 : memref<4xi32> -> i32
    lab.poke %arg2 : memref<4xi32>
    %8 = lab.opaque : i32
    %9 = lab.cases : i32 {
      lab.give %7 : i32
    } or {
      lab.give %8 : i32
    }, {
      lab.give %6#1 : i32
    }
    lab.mention @f
    lab.jump ^bb1(%9 : i32)
  ^bb1(%10: i32):  // pred: ^bb0
    lab.jump ^bb2
  ^bb2:  // pred: ^bb1
    return %10 : i32
  }
}
"#;
