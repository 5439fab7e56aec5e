// RUN: ropt-opt %s --split-input-file --verify-diagnostics

func.func @modes_do_not_mix(%u: vector<32xi32>, %v: vector<16xi32>) {
  // expected-error @+1 {{needs vector<32xi32> for 'v' in 128-byte mode}}
  %d = "hvx.vaddb"(%u, %v) : (vector<32xi32>, vector<16xi32>) -> vector<32xi32>
  return
}

// -----

func.func @a_register_is_words(%u: vector<128xi8>) {
  // expected-error @+1 {{must give vector<16xi32> or vector<32xi32>}}
  %d = "hvx.vnot"(%u) : (vector<128xi8>) -> vector<128xi8>
  return
}

// -----

func.func @an_immediate_is_constant(%u: vector<32xi32>, %n: i32) {
  // expected-error @+1 {{needs a constant from 0 to 7 for 'n'}}
  %d = "hvx.valignbi"(%u, %u, %n) : (vector<32xi32>, vector<32xi32>, i32) -> vector<32xi32>
  return
}

// -----

func.func @a_sum_is_wider_than_its_factors(%x: vector<8xi16>) {
  // expected-error @+1 {{needs factors of one width, and a wider sum}}
  %d = "fixed.mul_add"(%x, %x, %x) {a = "s16", b = "s16"} : (vector<8xi16>, vector<8xi16>, vector<8xi16>) -> vector<8xi16>
  return
}
