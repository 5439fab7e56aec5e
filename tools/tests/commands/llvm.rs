//! LLVM IR as a source: how it is called, and what is refused. `tests/python` checks the results of larger programs.

use crate::support::{Folder, ROPT, llvm_tool};

/// `y[i] = a * x[i]` for `i` below 4, with typed pointers.
const SCALE: &str = "define void @scale(float %a, float* %x, float* %y) {
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %from = getelementptr float, float* %x, i64 %i
  %to = getelementptr float, float* %y, i64 %i
  %old = load float, float* %from
  %new = fmul float %a, %old
  store float %new, float* %to
  %next = add i64 %i, 1
  %done = icmp eq i64 %next, 4
  br i1 %done, label %exit, label %loop
exit:
  ret void
}
";
const ARGUMENTS: &str = "--arg -2 --arg f32[4] --arg f32[4]";

const KERNEL: &str = "declare i64 @_Z13get_global_idj(i32)
define spir_kernel void @number(ptr addrspace(1) %a) {
  %i = call i64 @_Z13get_global_idj(i32 0)
  %at = getelementptr i64, ptr addrspace(1) %a, i64 %i
  store i64 %i, ptr addrspace(1) %at
  ret void
}
";

fn folder() -> Folder {
    let folder = Folder::with(&[("k.ll", SCALE), ("kernel.ll", KERNEL)]);
    folder.save("x.npy", &[4], &[1f32, 2., 3., 4.]);
    folder
}

#[test]
fn text_bitcode_and_the_imported_module_agree() {
    let folder = folder();
    folder.run(&llvm_tool("llvm-as"), "k.ll -o k.bc").succeeds();
    let saved = format!("\u{feff}; by hand\n{SCALE}").replace('\n', " ; é\r\n");
    folder.write("saved.txt", &saved);
    folder.write("wide.ll", saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let remarks = folder.run(ROPT, &format!("import k.ll {ARGUMENTS} --remarks -o k.mlir")).succeeds().stderr;
    assert_eq!(remarks, "k.ll:1:1: remark: @scale is raised to linalg by affine analysis\n");
    for source in ["k.ll", "k.bc", "saved.txt", "wide.ll"]
        .map(|name| format!("{name} {ARGUMENTS}"))
        .into_iter()
        .chain(["k.mlir".into()])
    {
        folder.run(ROPT, &format!("run {source} -i x.npy -o y.npy --check")).succeeds();
        assert_eq!(folder.load::<f32>("y.npy"), [-2., -4., -6., -8.]);
    }
}

#[test]
fn a_scalar_can_be_an_input_and_a_result_is_the_last_output() {
    let folder = Folder::with(&[("k.ll", "define i32 @f(i32 %a, i32 %b) {\n  %c = sub i32 %a, %b\n  ret i32 %c\n}")]);
    folder.save("a.npy", &[], &[10i32]);
    folder.run(ROPT, "run k.ll --arg s32[] --arg 3 -i a.npy -o c.npy").succeeds();
    assert_eq!(folder.load::<i32>("c.npy"), [7]);
}

#[test]
fn an_array_that_is_only_read_is_no_output_however_often_it_is_used() {
    let sums: String =
        (0..200).map(|n| format!("%v{n} = load i32, ptr %x\n%s{} = add i32 %s{n}, %v{n}\n", n + 1)).collect();
    let text = format!("define i32 @f(ptr %x, i32 %s0) {{\n{sums}ret i32 %s200\n}}");
    let folder = Folder::with(&[("k.ll", &text)]);
    folder.save("x.npy", &[1], &[3i32]);
    folder.run(ROPT, "run k.ll --arg s32[1] --arg 1 -i x.npy -o sum.npy").succeeds();
    assert_eq!(folder.load::<i32>("sum.npy"), [601]);
}

#[test]
fn a_kernel_is_checked_against_the_simulator() {
    let folder = folder();
    folder.run(ROPT, "run kernel.ll --shape s64[6] --global-size 4 -o a.npy --check").succeeds();
    assert_eq!(folder.load::<i64>("a.npy"), [0, 1, 2, 3, 0, 0]);
    folder.run(ROPT, "run kernel.ll --shape s64[6] --global-size 7 --reference").fails(1, "writes out of bounds");
}

#[test]
fn a_wrong_call_is_explained() {
    let folder = folder();
    for (arguments, message) in [
        ("k.ll", "k.ll:1:1: error: @scale takes 3 argument(s), not 0"),
        ("k.ll --entry other", "there is no function @other, only @scale"),
        ("k.ll --arg 1 --arg 2 --arg f32[4]", "argument 1 (array x) must be given as a shape"),
        ("k.ll --arg 1,2 --arg f32[4] --arg f32[4]", "must be given as a value of that type, not '1,2'"),
        ("k.ll --arg 1 --arg f32[3] --arg f32[4]", "argument 1 has 3 elements, but is accessed at element 3"),
        ("k.ll --arg 1 --arg f16[8] --arg f32[4]", "argument 1 is given as f16, but is accessed as f32"),
        ("k.ll --global-size 4", "@scale is not an OpenCL kernel"),
        ("kernel.ll --shape s64[6] --global-size 6 --target hvx", "but not on Hexagon"),
        ("kernel.ll --shape s64[6]", "give one to three sizes with --global-size"),
        ("kernel.ll --shape s64[6] --global-size 6 --local-size 4", "does not divide the global size"),
    ] {
        folder.run(ROPT, &format!("run {arguments}")).fails(1, message);
    }
    folder.run(ROPT, "run k.ll --arg f32[").fails(2, "is none of");
}

#[test]
fn what_cannot_be_imported_is_located() {
    let function = |body: &str| format!("define void @f(ptr %p) {{\n{body}\nret void\n}}\n");
    for (text, message) in [
        (function("  %x = frob i32 1"), "k.ll:2:8: error: expected instruction opcode"),
        (function("%a = add i32 %b, 1\n%b = add i32 %a, 1"), "k.ll:3:1: error: invalid LLVM IR"),
        (function("call void @g()") + "declare void @g()", "k.ll:2:1: error: @g is called but not defined"),
        (function("call void @f(ptr %p)"), "k.ll:1:1: error: @f is recursive"),
        (function("br label %a\na:\nstore volatile i32 1, ptr %p\nbr label %a\nb:"), "a loop never ends"),
        (function("%q = load ptr, ptr %p\nstore i32 1, ptr %q"), "k.ll:1:1: error: a pointer is kept in memory"),
        (function("%x = load i32, ptr @g\nstore i32 %x, ptr %p") + "@g = external global i32", "@g may be changed"),
        (format!("@g = global {}", "[1 x ".repeat(300)), "brackets may nest at most 256 deep"),
        (
            function("") + "!llvm.module.flags = !{!0}\n!0 = !{i32 99, !\"a\", i32 4}",
            "k.ll:5:1: error: invalid LLVM IR",
        ),
        (function("") + "!llvm.module.flags = !{!0}\n!0 = !{i32 1}", "k.ll:6:1: error: invalid LLVM IR"),
        (String::new(), "k.ll: error: there is no function to import"),
    ] {
        Folder::with(&[("k.ll", &text)]).run(ROPT, "import k.ll --shape s32[4]").fails(1, message);
    }
}

#[test]
fn damaged_bitcode_is_an_error() {
    let folder = folder();
    folder.run(&llvm_tool("llvm-as"), "k.ll -o k.bc").succeeds();
    folder.write("k.bc", &folder.read("k.bc")[..200]);
    folder.run(ROPT, &format!("import k.bc {ARGUMENTS}")).fails(1, "k.bc: error: ");
}

#[test]
fn stack_memory_that_outlives_its_iteration_is_refused() {
    let text = "define void @f(ptr %p) {
entry:
  br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %next, %loop ]
  %previous = phi ptr [ %p, %entry ], [ %own, %loop ]
  %own = alloca i32
  store i32 %i, ptr %own
  %old = load i32, ptr %previous
  %at = getelementptr i32, ptr %p, i32 %i
  store i32 %old, ptr %at
  %next = add i32 %i, 1
  %done = icmp eq i32 %next, 100
  br i1 %done, label %exit, label %loop
exit:
  ret void
}";
    Folder::with(&[("k.ll", text)]).run(ROPT, "import k.ll --shape s32[100]").fails(1, "may outlive its iteration");
}

#[test]
fn a_halide_pipeline_that_reports_an_error_is_not_taken_for_one_that_frees() {
    let text = "%buffer = type { i64, ptr, [4 x i32], [4 x i32], [4 x i32], i32, i8, i8 }
@message = constant [3 x i8] c\"no\\00\"
declare void @halide_error(ptr, ptr)
define i32 @f(%buffer* %b) {
  call void @halide_error(ptr null, ptr @message)
  ret i32 -1
}";
    let text = text.replace("ptr", "i8*").replace("@message)", "bitcast ([3 x i8]* @message to i8*))");
    Folder::with(&[("k.ll", &text)]).run(ROPT, "import k.ll --arg out:u8[4]").fails(1, "@halide_error is called");
}

#[test]
fn r600_work_items_stay_in_lockstep_around_a_loop() {
    // Each of 64 work-items takes its left neighbour's number, five times over.
    let text = "target triple = \"r600--\"
declare i32 @llvm.r600.read.tidig.x()
define amdgpu_kernel void @rotate(ptr addrspace(1) %out, ptr addrspace(3) %ring) {
entry:
  %own = call i32 @llvm.r600.read.tidig.x()
  %before = add i32 %own, 63
  %left = and i32 %before, 63
  %to = getelementptr i32, ptr addrspace(3) %ring, i32 %own
  %from = getelementptr i32, ptr addrspace(3) %ring, i32 %left
  store i32 %own, ptr addrspace(3) %to
  br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %next, %loop ]
  %value = load volatile i32, ptr addrspace(3) %from
  store volatile i32 %value, ptr addrspace(3) %to
  %next = add i32 %i, 1
  %done = icmp eq i32 %next, 5
  br i1 %done, label %exit, label %loop
exit:
  %at = getelementptr i32, ptr addrspace(1) %out, i32 %own
  store i32 %value, ptr addrspace(1) %at
  ret void
}";
    let folder = Folder::with(&[("k.ll", text)]);
    folder
        .run(ROPT, "run k.ll --arg s32[64] --arg local:256 --global-size 64 --local-size 64 -o a.npy --check")
        .succeeds();
    assert_eq!(folder.load::<i32>("a.npy"), (0..64).map(|own| (own + 59) % 64).collect::<Vec<_>>());
}
