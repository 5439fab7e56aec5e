//! The outputs of a GPU target: the kernels' code alone, or a library that carries it.

use ropt_ir::{Attr, Builder, Dense, Module, Op, Result, Scalar, Type};

use super::host::IMAGE;
use super::target::{Processor, Vendor};
use crate::{Emitter, Machine, Output, link};

const CUDA_OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cuda.o"));
const HIP_OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/hip.o"));
pub(crate) const SIMULATOR_OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/simulator.o"));

const FOR_AMD: Emitter = Emitter {
    // Version 6, LLVM's default, needs ROCm 6.3. Version 5 loads in every ROCm 6.
    module_flags: &[("amdhsa_code_object_version", 500)],
    // Without these, a kernel would address all memory as flat, and ask for every hidden argument.
    passes: "amdgpu-attributor,function(amdgpu-promote-kernel-arguments,infer-address-spaces)",
    objects: &[],
};

/// Compiles a module whose kernels and host code are both in the `llvm` dialect.
///
/// Only a shared library has the host code. An object is a linked code object for AMD, and PTX for NVIDIA.
pub fn emit(module: &mut Module, output: Output) -> Result<Vec<u8>> {
    let Some(processor) = module.edit(|root| Ok(Processor::of(root).ok()))? else { return crate::emit(module, output) };
    let mut kernels = module.clone();
    kernels.edit(|root| {
        let outer = root.body().ops();
        let inner = root.find("gpu.module").into_iter().flat_map(|module| module.body().ops());
        inner.for_each(|op| Builder::at_end(root.body()).adopt(op));
        outer.into_iter().for_each(Op::erase);
        Ok(())
    })?;
    let mut image = match (output, processor.vendor()) {
        (Output::LlvmIr | Output::Assembly, Vendor::Amd) => return FOR_AMD.emit(&mut kernels, output),
        (Output::LlvmIr | Output::Assembly, _) => return crate::emit(&mut kernels, output),
        (_, Vendor::Amd) => link::code_object(&FOR_AMD.emit(&mut kernels, Output::Object)?)?,
        (_, Vendor::Nvidia) => crate::emit(&mut kernels, Output::Assembly)?,
    };
    if output == Output::Object {
        return Ok(image);
    }
    image.push(0);
    let mut host = module.clone();
    host.edit(|root| {
        root.find("gpu.module").into_iter().for_each(Op::erase);
        Machine { features: Vec::new(), ..Machine::host() }.store(root);
        define_image(Builder::at_end(root.body()), &image);
        Ok(())
    })?;
    let driver = if processor.vendor() == Vendor::Amd { HIP_OBJECT } else { CUDA_OBJECT };
    Emitter { objects: &[driver], ..Emitter::default() }.emit(&mut host, Output::SharedLibrary)
}

fn define_image(b: Builder, image: &[u8]) {
    let bytes = Attr::Dense(Type::Tensor(vec![image.len() as i64], Scalar::I8), Dense::from_bytes(Scalar::I8, image));
    b.op("llvm.mlir.global")
        .attr("sym_name", IMAGE)
        .attr("global_type", Type::Text(format!("!llvm.array<{} x i8>", image.len())))
        .attr("linkage", Attr::text("#llvm.linkage<external>"))
        .attr("constant", Attr::Unit)
        .attr("alignment", 64i64)
        .attr("value", bytes)
        .regions(1)
        .build();
}
