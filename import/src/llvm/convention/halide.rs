//! Halide's old `buffer_t`: a device handle, the data, and the extent, stride and start of four dimensions.

use itertools::Itertools;
use ropt_ir::{Error, Result};

use super::Driver;
use crate::llvm::arguments::{Flow, Shape};
use crate::llvm::program::Parameter;

const RANK: usize = 4;
const FIELDS: [&str; 8] = ["i64", "ptr addrspace(0)", "[4 x i32]", "[4 x i32]", "[4 x i32]", "i32", "i8", "i8"];

pub(super) fn is_descriptor(parameter: &Parameter) -> bool {
    parameter.fields.iter().take(FIELDS.len()).map(ToString::to_string).eq(FIELDS)
}

/// Halide's first dimension is the innermost.
pub(super) fn bind(driver: &mut Driver, name: String, shape: &Shape, flow: Option<Flow>) -> Result<String> {
    if shape.dims.len() > RANK {
        return Err(Error::new(format!("{name} is a buffer_t, which has at most {RANK} dimensions")));
    }
    let list = |values: Vec<i64>| {
        format!(
            "[4 x i32] [{}]",
            values.into_iter().pad_using(RANK, |_| 0).map(|value| format!("i32 {value}")).join(", ")
        )
    };
    let extents = shape.dims.iter().rev().copied().collect_vec();
    let strides = (0..extents.len()).map(|dim| extents[..dim].iter().product()).collect();
    let (data, element) = (driver.shared(name, shape, flow, 0), format!("i32 {}", shape.element.bytes()));
    let fields =
        ["i64 0".into(), data, list(extents), list(strides), list(vec![]), element, "i8 0".into(), "i8 0".into()];
    driver.is_halide = true;
    Ok(driver.record(&FIELDS.map(String::from), &fields))
}
