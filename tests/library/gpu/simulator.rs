//! The simulator must find the faults that it promises to.

use ropt::Array;

use crate::support::{TIME_LIMIT, load, options};

/// Runs `body` in one block of 64 threads, on buffers `%in`, `%out` and `%shared` of 64 floats each.
fn run(body: &str) -> Result<Vec<f64>, String> {
    let source = format!(
        "!buffer = memref<64xf32>
         !shared = memref<64xf32, #gpu.address_space<workgroup>>
         module attributes {{gpu.container_module}} {{
           gpu.module @kernels {{
             gpu.func @test(%in: !buffer, %out: !buffer) workgroup(%shared: !shared) kernel {{
               %own = gpu.thread_id x
               %one = arith.constant 1 : index
               %other = arith.xori %own, %one : index
               %x = memref.load %in[%own] : !buffer
               {body}
               gpu.return
             }}
           }}
           func.func @main(%input: tensor<64xf32>) -> tensor<64xf32> {{
             %one = arith.constant 1 : index
             %all = arith.constant 64 : index
             %in = bufferization.to_buffer %input read_only : tensor<64xf32> to !buffer
             %out = memref.alloc() : !buffer
             gpu.launch_func @kernels::@test blocks in (%one, %one, %one) threads in (%all, %one, %one)
               args(%in : !buffer, %out : !buffer)
             %result = bufferization.to_tensor %out restrict : !buffer to tensor<64xf32>
             return %result : tensor<64xf32>
           }}
         }}"
    );
    let input = Array::from_slice(&[64], &(0..64).map(|n| n as f32).collect::<Vec<_>>()).unwrap();
    let outputs = load(&source, &options("nvptx simulate"))
        .unwrap()
        .run_guarded(&[input], TIME_LIMIT)
        .map_err(|error| error.to_string())?;
    Ok(outputs[0].values().collect())
}

fn swap_through_shared_memory(between: &str) -> Result<Vec<f64>, String> {
    run(&format!(
        "memref.store %x, %shared[%own] : !shared
         {between}
         %y = memref.load %shared[%other] : !shared
         memref.store %y, %out[%own] : !buffer"
    ))
}

#[test]
fn a_barrier_orders_shared_memory() {
    assert_eq!(swap_through_shared_memory("gpu.barrier"), Ok((0..64).map(|n| f64::from(n ^ 1)).collect()));
}

#[test]
fn a_missing_barrier_is_a_race() {
    let message = "in test, thread 1 of block (0, 0, 0) writes byte 4 of shared memory, which another thread reads with no barrier between: a race";
    assert_eq!(swap_through_shared_memory(""), Err(message.into()));
}

#[test]
fn two_writes_are_a_race() {
    let error = run("memref.store %x, %shared[%one] : !shared").unwrap_err();
    assert!(error.contains("which another thread writes"), "{error}");
}

#[test]
fn an_access_past_the_end_is_reported() {
    let error = run("%next = arith.addi %own, %one : index\nmemref.store %x, %out[%next] : !buffer").unwrap_err();
    assert!(
        error.ends_with("thread 63 of block (0, 0, 0) writes out of bounds: 4 bytes at offset 256 of a buffer of 256"),
        "{error}"
    );
}

#[test]
fn a_misaligned_vector_is_reported() {
    let error = run("%v = vector.load %in[%one] {alignment = 16} : !buffer, vector<4xf32>
         vector.store %v, %out[%one] : !buffer, vector<4xf32>")
    .unwrap_err();
    assert!(error.ends_with("reads at offset 4, which is not aligned to 16 bytes"), "{error}");
}

#[test]
fn a_shuffle_that_only_some_lanes_reach_is_reported() {
    let error = run("%first = arith.cmpi ult, %own, %one : index
         scf.if %first {
           %n = arith.constant 32 : i32
           %mask = arith.constant 1 : i32
           %y, %valid = gpu.shuffle xor %n, %mask, %n : i32
           %z = arith.sitofp %y : i32 to f32
           memref.store %z, %out[%own] : !buffer
         }")
    .unwrap_err();
    assert!(error.ends_with("an op of its warp that other lanes never reach"), "{error}");
}

/// Copies each thread's element into shared memory, and reads the one at `place` after `waiting`.
fn copy_asynchronously(waiting: &str, place: &str) -> Result<Vec<f64>, String> {
    run(&format!(
        r#"%true = arith.constant true
           "ropt_gpu.start_copy"(%in, %own, %shared, %own, %true) {{count = 1}} : (!buffer, index, !shared, index, i1) -> ()
           "ropt_gpu.commit_copies"() : () -> ()
           {waiting}
           %y = memref.load %shared[{place}] : !shared
           memref.store %y, %out[%own] : !buffer"#
    ))
}

#[test]
fn a_copy_needs_a_wait_and_then_a_barrier() {
    let wait = |pending: i64| format!(r#""ropt_gpu.wait_for_copies"() {{pending = {pending}}} : () -> ()"#);
    assert_eq!(copy_asynchronously(&wait(0), "%own"), Ok((0..64).map(f64::from).collect()));
    let swapped = Ok((0..64).map(|n| f64::from(n ^ 1)).collect());
    assert_eq!(copy_asynchronously(&(wait(0) + "\ngpu.barrier"), "%other"), swapped);
    for too_little in [wait(1), "gpu.barrier".into()] {
        assert!(copy_asynchronously(&too_little, "%own").unwrap_err().contains("has not been waited for"));
    }
    assert!(copy_asynchronously(&format!("gpu.barrier\n{}", wait(0)), "%other").is_err());
}
