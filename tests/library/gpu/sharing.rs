//! Equal kernels are generated once, and kernels that differ in any way are not.

use ropt::{Array, Compiler};

use crate::support::{TIME_LIMIT, first_difference, load, options, run, whole_numbers};

const TO_KERNELS: &str = "ropt-gpu-target{cpu=sm_90},ropt-prepare,ropt-simplify,ropt-generate-kernels,\
    ropt-bufferize-tensors,convert-linalg-to-parallel-loops,ropt-offload";

/// Checks the results against the reference. Returns the number of kernels and the number of launches.
fn kernels_and_launches(body: &str) -> (usize, usize) {
    let source = format!("ENTRY main {{ {body} }}");
    let reference = load(&source, &options("x86 reference")).unwrap();
    let inputs: Vec<Array> =
        reference.signature().inputs.iter().zip(0..).map(|(shape, seed)| whole_numbers(shape, seed)).collect();
    let expected = reference.run_guarded(&inputs, TIME_LIMIT).unwrap();
    for (got, expected) in run(&source, "nvptx simulate", &inputs).iter().zip(&expected) {
        assert_eq!(first_difference(got, expected, true), None);
    }
    let compiler = Compiler::new().unwrap();
    let mut module = compiler.parse("test.hlo", &source).unwrap();
    compiler.pipeline(TO_KERNELS).unwrap().run(&mut module).unwrap();
    let text = module.to_string();
    (text.matches("gpu.func").count(), text.matches("gpu.launch_func").count())
}

/// Layers of a matmul and a clamp from above, each with weights of its own.
fn layers(limits: &[i32]) -> String {
    let layer = |(n, limit): (usize, &i32)| {
        let before = n - 1;
        format!(
            "w{n} = s32[16,16] parameter({n})
             d{n} = s32[16,16] dot(x{before}, w{n}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
             c{n} = s32[] constant({limit})
             b{n} = s32[16,16] broadcast(c{n}), dimensions={{}}
             x{n} = s32[16,16] minimum(d{n}, b{n})\n"
        )
    };
    (1..).zip(limits).map(layer).fold("x0 = s32[16,16] parameter(0)\n".into(), |text, layer| text + &layer)
}

#[test]
fn equal_layers_share_a_kernel_unless_a_constant_differs() {
    assert_eq!(kernels_and_launches(&layers(&[9, 9, 5, 9, 5])), (2, 5));
}

#[test]
fn a_kernel_that_reads_one_buffer_twice_is_not_one_that_reads_two() {
    let body = "a = s32[16,16] parameter(0) b = s32[16,16] parameter(1)
        p = s32[16,16] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        q = s32[16,16] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={1}
        r = s32[16,16] dot(p, q), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        ROOT t = (s32[16,16], s32[16,16], s32[16,16]) tuple(p, q, r)";
    assert_eq!(kernels_and_launches(body), (3, 3));
}

#[test]
fn equal_copies_share_a_kernel() {
    let body = "a = s32[5] parameter(0) b = s32[7] parameter(1) c = s32[5] parameter(2) d = s32[7] parameter(3)
        x = s32[12] concatenate(a, b), dimensions={0}
        y = s32[12] concatenate(c, d), dimensions={0}
        ROOT t = (s32[12], s32[12]) tuple(x, y)";
    assert_eq!(kernels_and_launches(body), (2, 4));
}
