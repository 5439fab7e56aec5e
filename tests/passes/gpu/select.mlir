// RUN: ropt-opt %s --ropt-gpu-target=cpu=sm_80 --ropt-gpu-select --cse

// The lane of each sum is the target's secret, so the kernel stores its fragment as it is.
!shared = memref<384xf16, #gpu.address_space<workgroup>>
module attributes {gpu.container_module, ropt.machine = {features = "ptx80", triple = "nvptx64-nvidia-cuda", tune = "sm_80"}} {
  gpu.module @kernels {
    gpu.func @square(%in: memref<384xf16>, %out: memref<32x8xf32>) workgroup(%shared: !shared) kernel {
      %c0 = arith.constant 0 : index
      %c12 = arith.constant 12 : index
      %lane = gpu.thread_id x
      %first = arith.muli %lane, %c12 : index
      %share = vector.load %in[%first] : memref<384xf16>, vector<12xf16>
      vector.store %share, %shared[%first] : !shared, vector<12xf16>
      gpu.barrier
      %left = "ropt_gpu.load_fragment"(%shared, %c0) {factor = 0, line_stride = 24, depth_stride = 1} : (!shared, index) -> vector<8xf16>
      %right = "ropt_gpu.load_fragment"(%shared, %c0) {factor = 1, line_stride = 1, depth_stride = 24} : (!shared, index) -> vector<8xf16>
      %zeros = arith.constant dense<0.0> : vector<8xf32>
      %sums = "ropt_gpu.multiply_fragments"(%left, %right, %zeros) : (vector<8xf16>, vector<8xf16>, vector<8xf32>) -> vector<8xf32>
      vector.store %sums, %out[%lane, %c0] : memref<32x8xf32>, vector<8xf32>
      gpu.return
    }
  }
  func.func @main(%matrix: tensor<384xf16>) -> tensor<32x8xf32> {
    %c1 = arith.constant 1 : index
    %c32 = arith.constant 32 : index
    %in = bufferization.to_buffer %matrix read_only : tensor<384xf16> to memref<384xf16>
    %out = memref.alloc() : memref<32x8xf32>
    gpu.launch_func @kernels::@square blocks in (%c1, %c1, %c1) threads in (%c32, %c1, %c1) args(%in : memref<384xf16>, %out : memref<32x8xf32>)
    %result = bufferization.to_tensor %out restrict : memref<32x8xf32> to tensor<32x8xf32>
    return %result : tensor<32x8xf32>
  }
}
