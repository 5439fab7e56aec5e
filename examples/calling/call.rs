//! Calls the kernel of dense.hlo from a program that does not depend on ropt.

use std::ffi::{c_int, c_void};

#[link(name = "dense")]
unsafe extern "C" {
    #[link_name = "dense"]
    fn raw_dense(inputs: *const *const c_void, outputs: *const *mut c_void) -> c_int;
}

fn dense(x: &[[f32; 3]; 2], weights: &[[f32; 4]; 3]) -> [[f32; 4]; 2] {
    let mut result = [[0.0; 4]; 2];
    let (inputs, outputs) = ([x.as_ptr().cast(), weights.as_ptr().cast()], [result.as_mut_ptr().cast()]);
    // SAFETY: the arrays have the kernel's shapes, and the output overlaps no input.
    let status = unsafe { raw_dense(inputs.as_ptr(), outputs.as_ptr()) };
    assert_eq!(status, 0, "the kernel failed");
    result
}

fn main() {
    let weights = [[1.0, 0.0, 1.0, -1.0], [0.0, 1.0, 1.0, 0.0], [0.0, 0.0, 1.0, 0.0]];
    for row in dense(&[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], &weights) {
        println!("{}", row.map(|value| value.to_string()).join(" "));
    }
}
