//! Open sizes, weights, state and names, from C and from the command line.

use crate::shell::Shell;

/// `z` plus the sums of the rows of an outer product.
const OUTER: &str = r#"
!x = tensor<?xf32, "n">
!y = tensor<?xf32, "2 * k + 1">
!product = tensor<?x?xf32, "n, 2 * k + 1">
func.func @main(%x: !x {ropt.name = "x */ ??/"}, %y: !y {ropt.name = "y"}, %z: !x) -> !x {
  %n = ropt.size "n" : index
  %m = ropt.size "2 * k + 1" : index
  %empty = tensor.empty(%n, %m) : !product
  %product = linalg.generic {iterator_types = ["parallel", "parallel"],
      indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>]}
      ins(%x, %y : !x, !y) outs(%empty : !product) {
  ^bb0(%a: f32, %b: f32, %unused: f32):
    %c = arith.mulf %a, %b : f32
    linalg.yield %c : f32
  } -> !product
  %sums = linalg.reduce { arith.addf } ins(%product : !product) outs(%z : !x) dimensions = [1]
  return %sums : !x
}"#;

#[test]
fn c_gets_a_status_and_a_message_for_bad_shapes() {
    let shell = Shell::with_files(&[("outer.mlir", OUTER), ("sized.c", include_str!("sized.c"))]);
    // The reference stores the product, so it has a workspace of open size.
    shell.run("ropt compile outer.mlir --reference --emit so --header");
    shell.run("for language in c c++; do cc -x $language -Wall -Wextra -Wpedantic -Werror -fsyntax-only outer.h; done");
    insta::assert_snapshot!(shell.run("cc sized.c ./outer.so -o sized; ./sized"));
}

#[test]
fn a_gpu_keeps_its_weights_and_grows_its_workspace() {
    let caller = r#"#include "history.h"
        #include <stdio.h>
        int cuMemAlloc_v2(void **, size_t), cuMemFree_v2(void *);
        int main(void) {
          _Alignas(16) static float x[4000], w[4], past[4000];
          void *weights, *first;
          cuMemAlloc_v2(&first, 8);
          printf("> bind: %d\n", history_bind((const void *[]){NULL, w, NULL, NULL}, &weights));
          for (int64_t rows = 0, call = 0; call < 5; rows = (int64_t[]){1, 2000, 1999, -1, 0}[call++]) {
            const int64_t *shapes[] = {(int64_t[]){rows, 2}, NULL, (int64_t[]){2000, 2}, NULL};
            int status = history_call(weights, (const void *[]){x, NULL, past, first}, (void *[]){past}, shapes);
            printf("> %ld rows: %s\n", (long)rows, status ? history_error() : "done");
            if (!status) history_call_device(weights, (const void *[]){x, NULL, past, first}, (void *[]){past}, shapes, NULL);
          }
          history_free(weights);
          cuMemFree_v2(first);
        }"#;
    // The mock's kernels do nothing, so a check on the device could not be read back.
    let shell = Shell::with_files(&[("mock.c", include_str!("mock_driver.c")), ("caller.c", caller)]);
    let calls = shell.run(
        r#"(echo 'module attributes {ropt.indices_in_range} {'; cat "$REPOSITORY"/examples/calling/history.mlir; echo }) > history.mlir
        ropt compile history.mlir --target nvptx --weights w --name history --emit so --header
        cc -shared -fPIC mock.c -o libcuda.so.1; cc caller.c ./history.so ./libcuda.so.1 -o caller
        LD_LIBRARY_PATH=. ./caller | grep -E '^>|HtoD|MemAlloc|MemFree|leaks'"#,
    );
    insta::assert_snapshot!(calls);
}

const SUBTRACT: &str = r#"
func.func @main(%a: tensor<?xf32> {ropt.name = "key"}, %b: tensor<?xf32> {ropt.name = "inputs['query']"}) -> tensor<?xf32> {
  %c = arith.subf %b, %a : tensor<?xf32>
  return %c : tensor<?xf32>
}"#;

const SAVE: &str = r#"
import json, numpy as np
query, key = np.float32([5, 7]), np.float32([1, 2])
np.save("query.npy", query); np.save("key.npy", key); np.save("long.npy", np.float32([1, 2, 3]))
np.savez("named.npz", query=query, key=key); np.savez("other.npz", q=query, k=key); np.savez("plain.npz", key, query)
entry = lambda start: {"dtype": "F32", "shape": [2], "data_offsets": [start, start + 8]}
header = json.dumps({"query": entry(0), "key": entry(8), "mask": entry(16)}).encode()
open("all.safetensors", "wb").write(len(header).to_bytes(8, "little") + header + query.tobytes() + 2 * key.tobytes())
open("cut.safetensors", "wb").write(len(header).to_bytes(8, "little") + header)
"#;

#[test]
fn arrays_find_their_arguments_by_name_or_are_warned_about() {
    let shell = Shell::with_files(&[("k.mlir", SUBTRACT), ("save.py", SAVE)]);
    if shell.has("python3 save.py") {
        insta::assert_snapshot!(shell.run(
            "for inputs in named.npz other.npz plain.npz all.safetensors cut.safetensors 'query=query.npy key.npy' \
                '1=query.npy key=key.npy' 'value=key.npy' 'key=key.npy' 'named.npz key=key.npy' 'key.npy long.npy'; do
                echo \"> $inputs\"; ropt run k.mlir --reference --input $inputs 2>&1 || true
            done"
        ));
        let in_hlo =
            shell.run(r#"sed "s/\['query'\]/__query__/" k.mlir | ropt run - --reference --input all.safetensors"#);
        assert!(in_hlo.contains("[4.0, 5.0]"), "{in_hlo}");
    }
}
