//! Parsing, printing, verifying and building.

use ropt::ir::{Builder, Location, Module, PrintOptions, Scalar, Type};

use super::lab::{self, Cases, Choose, Direction, EVERYTHING, Jump, Pair, Range, Split, Sum};
use crate::support::{assert_contains, transform};

#[test]
fn own_syntax_generic_syntax_and_bytecode_hold_the_same() {
    let (compiler, mut generic) = (lab::compiler(), PrintOptions::default());
    generic.generic = true;
    let module = compiler.parse("t.mlir", EVERYTHING).unwrap();
    assert_eq!(module.to_string(), EVERYTHING);
    assert_contains(&module.print(generic), r#""lab.int.sum"(%arg0, %0, %1)"#);
    for stored in [module.print(generic).into_bytes(), module.to_bytecode()] {
        assert_eq!(lab::compiler().parse("stored.mlir", stored).unwrap().to_string(), EVERYTHING);
    }
}

#[test]
fn accessors_give_each_part() {
    let mut module = lab::compiler().parse("t.mlir", EVERYTHING).unwrap();
    let read = module.edit(|root| {
        let sums: Vec<Sum> = root.walk().into_iter().filter_map(Sum::cast).collect();
        let parts = |sum: Sum| (sum.terms().len(), sum.scale(), sum.label());
        assert_eq!([parts(sums[0]), parts(sums[1])], [(0, 1, None), (2, 3, Some("a \"b\"".into()))]);

        let choice = root.walk().into_iter().filter_map(Choose::cast).nth(1).unwrap();
        assert!(choice.left().is_empty() && choice.right() == [sums[1].result()]);
        assert_eq!(choice.fallback().unwrap().ty(), Scalar::F32.into());
        assert_eq!((choice.direction(), choice.range()), (Direction::Down, Range { low: -3, high: -3 }));
        assert_eq!(Pair::cast(&choice.all()[0].ty()), Some(Pair { element: Scalar::F32.into() }));

        assert_eq!(root.walk().into_iter().find_map(Cases::cast).unwrap().cases().len(), 2);
        let jump = root.walk().into_iter().find_map(Jump::cast).unwrap();
        assert_eq!(jump.target().arguments().len(), jump.arguments().len());
        Ok(())
    });
    read.unwrap();
}

#[test]
fn builders_infer_types_and_record_the_lengths_of_lists() {
    let mut module = Module::new(lab::compiler().context(), &Location::file("built"));
    let built = module.edit(|root| {
        let b = Builder::at_end(root.body());
        let x = lab::Opaque::build(b, Scalar::I8);
        let halves = Split::inferred(b, lab::Join::inferred(b, x, x)?)?;
        Choose::build(b, &[x], &[halves.second(), x], None, Range { low: 0, high: 1 }, Direction::Up, &[] as &[Type]);
        Ok(Split::inferred(b, x).err().unwrap().to_string())
    });
    assert_eq!(built.unwrap(), "built: error: 'lab.split' op needs a pair");
    module.verify().unwrap();
    assert_contains(&module.to_string(), "lab.choose up[%0] [%2#1, %0] in <0, 1>(i8) (i8, i8) ->");
}

#[test]
fn invalid_ops_types_and_attributes_are_refused_at_their_place() {
    let compiler = lab::compiler();
    for (line, error) in [
        ("%0 = lab.opaque : !lab.pair<tensor<f32>>", "needs a scalar"),
        ("%0 = lab.opaque : !lab.pair<i8, i8>", "expected 1 parameters, but got 2"),
        ("%0 = lab.opaque : !lab.pear<i8>", "pear"),
        ("lab.choose up [] [] in <2, 1> () () ->", "is empty"),
        ("lab.choose sideways [] [] in <1, 2> () () ->", "one of up, down"),
        ("%0 = lab.int.sum %x(%y) : i32", "expects different type"),
        (r#"%0 = "lab.int.sum"(%x, %y) : (i32, f32) -> i32"#, "type"),
        (r#"%0 = "lab.int.sum"() : () -> i32"#, "operand"),
        (r#"%0 = "lab.int.sum"(%x) {scale = "big"} : (i32) -> i32"#, "attribute 'scale'"),
        (r#"%0 = "lab.literal"() : () -> i32"#, "requires attribute 'value'"),
        (r#"%0 = "lab.join"(%x, %x) : (i32, i32) -> !lab.pair<f32>"#, "!lab.pair<i32>"),
        (r#""lab.choose"(%x) {direction = "up", range = #lab.range<1, 2>} : (i32) -> ()"#, "operandSegmentSizes"),
        (r#"%0 = "lab.cases"() : () -> i32"#, "region"),
        ("%0 = lab.cases : i32 { lab.give %x : i32  ^b: lab.give %x : i32 }", "block"),
        ("lab.give %x : i32 ^b:", "lab.cases"),
        ("lab.jump ^b(%x : i32) ^b(%z: f32):", "type mismatch"),
        ("%0 = lab.absent : i32", "lab.absent"),
    ] {
        let source = format!("func.func @f(%x: i32, %y: f32) {{\n{line}\nreturn }}");
        let found = transform(&compiler, &source, "cse").unwrap_err();
        assert!(found.starts_with("t.mlir:2:") && found.contains(error), "{line}: {found}");
    }
}
