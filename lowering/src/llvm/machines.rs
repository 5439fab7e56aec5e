//! LLVM's target machines. Each thread keeps its last one, since filling its tables takes as long as a small kernel.

use std::cell::RefCell;
use std::ptr::null_mut;
use std::rc::Rc;

use itertools::Itertools;
use llvm_sys::target_machine::*;
use ropt_ir::{Error, Result};
use ropt_llvm::take_message;

use super::{c_string, initialize};
use crate::Machine;

pub(super) struct TargetMachine {
    description: Machine,
    pub raw: LLVMTargetMachineRef,
}

thread_local! {
    static LAST: RefCell<Option<Rc<TargetMachine>>> = const { RefCell::new(None) };
}

impl TargetMachine {
    pub fn of(machine: &Machine) -> Result<Rc<Self>> {
        // Only x86's is tested to give the same code whatever it has compiled before.
        if !machine.is_x86() {
            return Self::new(machine).map(Rc::new);
        }
        LAST.with_borrow_mut(|last| match last.as_ref().filter(|last| last.description == *machine) {
            Some(last) => Ok(Rc::clone(last)),
            None => Ok(Rc::clone(last.insert(Self::new(machine)?.into()))),
        })
    }

    fn new(machine: &Machine) -> Result<Self> {
        initialize();
        let (triple, baseline) = (c_string(&machine.triple)?, c_string(machine.baseline())?);
        let features = c_string(&machine.features.iter().map(|feature| format!("+{feature}")).join(","))?;
        // SAFETY: all strings are terminated and outlive their calls, and the target is checked before it is used.
        let raw = unsafe {
            let (mut target, mut message) = (null_mut(), null_mut());
            if LLVMGetTargetFromTriple(triple.as_ptr(), &mut target, &mut message) != 0 {
                return Err(Error::new(take_message(message)));
            }
            LLVMCreateTargetMachine(
                target,
                triple.as_ptr(),
                baseline.as_ptr(),
                features.as_ptr(),
                LLVMCodeGenOptLevel::LLVMCodeGenLevelDefault,
                LLVMRelocMode::LLVMRelocPIC,
                LLVMCodeModel::LLVMCodeModelDefault,
            )
        };
        Ok(Self { description: machine.clone(), raw })
    }
}

impl Drop for TargetMachine {
    fn drop(&mut self) {
        // SAFETY: the pointer is owned here, and each module that uses it holds this struct.
        unsafe { LLVMDisposeTargetMachine(self.raw) }
    }
}
