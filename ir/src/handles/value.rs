use mlir_sys::*;

use crate::bridge::bridge_is_isolated;
use crate::convert::read_type;
use crate::module::Change;
use crate::{Block, Module, Op, Scalar, Type, Value};

impl<'m> Value<'m> {
    pub(crate) fn raw_in(self, module: &Module) -> MlirValue {
        module.assert_owns(self.module);
        self.raw
    }

    /// The value's type.
    pub fn ty(self) -> Type {
        // SAFETY: the value is alive.
        unsafe { read_type(mlirValueGetType(self.raw)) }
    }

    /// The type of the value's elements, whatever its shape and layout; its own type if it has no elements.
    pub fn element_type(self) -> Type {
        // SAFETY: the value is alive, and only a shaped type is asked for its elements.
        unsafe {
            let ty = mlirValueGetType(self.raw);
            read_type(if mlirTypeIsAShaped(ty) { mlirShapedTypeGetElementType(ty) } else { ty })
        }
    }

    /// The [element type](Self::element_type) of a value that is known to hold numbers. Panics for any other.
    pub fn element(self) -> Scalar {
        self.element_type().element().expect("the value holds numbers")
    }

    /// Whether the value may stand for memory: it is neither a plain scalar nor a plain vector.
    pub fn is_buffer(self) -> bool {
        !matches!(self.ty(), Type::Scalar(_) | Type::Vector(..))
    }

    /// The dimensions of any ranked tensor, buffer or vector, with `None` for each that is dynamic.
    pub fn dims(self) -> Option<Vec<Option<i64>>> {
        // SAFETY: the value is alive, and only a ranked type is asked for dimensions below its rank.
        unsafe {
            let ty = mlirValueGetType(self.raw);
            let size = |dim: i64| Some(mlirShapedTypeGetDimSize(ty, dim as isize)).filter(|&size| size >= 0);
            (mlirTypeIsAShaped(ty) && mlirShapedTypeHasRank(ty))
                .then(|| (0..mlirShapedTypeGetRank(ty)).map(size).collect())
        }
    }

    /// How far apart a buffer's elements are along each dimension, with `None` for each stride that is dynamic.
    pub fn strides(self) -> Option<Vec<Option<i64>>> {
        let (mut strides, mut offset) = (vec![0; self.dims()?.len()], 0);
        // SAFETY: the value is alive, and there is room for a stride of each dimension.
        let is_strided = unsafe {
            let ty = mlirValueGetType(self.raw);
            mlirTypeIsAMemRef(ty) && mlirMemRefTypeGetStridesAndOffset(ty, strides.as_mut_ptr(), &mut offset).value != 0
        };
        is_strided.then(|| strides.into_iter().map(|stride| (stride != i64::MIN).then_some(stride)).collect())
    }

    /// Changes the type in place. The caller keeps the definition and the users consistent.
    pub fn set_type(self, ty: Type) {
        self.module.will_change(self.producer().unwrap_or_else(|| self.block().parent()), Change::Contents);
        let ty = self.module.write_types(&[ty], || self.block().parent().location())[0];
        // SAFETY: the value is alive, and the type is of its context.
        unsafe { mlirValueSetType(self.raw, ty) }
    }

    /// Changes the type, and makes the present users read what `adapt` builds from the changed value instead.
    pub fn retype(self, ty: Type, adapt: impl FnOnce(Self) -> Self) {
        let users = self.users();
        self.set_type(ty);
        let adapted = adapt(self);
        for user in users {
            let operands = user.operands().into_iter().map(|operand| if operand == self { adapted } else { operand });
            user.set_operands(&operands.collect::<Vec<_>>());
        }
    }

    /// The op whose result this is; none for a block's argument.
    pub fn producer(self) -> Option<Op<'m>> {
        // SAFETY: the value is alive, and asked for its owner only if it is a result.
        unsafe { mlirValueIsAOpResult(self.raw).then(|| Op::new(self.module, mlirOpResultGetOwner(self.raw))) }
    }

    /// The producer, if it has the given name.
    pub fn produced_by(self, name: &str) -> Option<Op<'m>> {
        self.producer().filter(|op| op.name() == name)
    }

    /// The block in which the value is defined.
    pub fn block(self) -> Block<'m> {
        match self.producer() {
            Some(op) => op.block().expect("only the outermost module is in no block, and it has no result"),
            // SAFETY: a value that is no result is an argument.
            None => Block::new(self.module, unsafe { mlirBlockArgumentGetOwner(self.raw) }),
        }
    }

    /// Whether `user` may read the value. Between the blocks of one region, that is left to the verifier.
    pub(crate) fn is_visible_at(self, user: Op<'m>) -> bool {
        let (home, mut op) = (self.block(), user);
        // SAFETY: the ops and blocks are alive, and two ops are compared only if they are in one block.
        unsafe {
            while let Some(block) = op.block() {
                if block == home {
                    return self
                        .producer()
                        .is_none_or(|producer| producer != op && mlirOperationIsBeforeInBlock(producer.raw, op.raw));
                }
                if block.shares_region(home) {
                    return true;
                }
                op = block.parent();
                if bridge_is_isolated(op.raw) {
                    break;
                }
            }
        }
        false
    }

    /// The ops that read the value, once for each use, in no meaningful order.
    pub fn users(self) -> Vec<Op<'m>> {
        let mut users = Vec::new();
        // SAFETY: the value is alive, the list does not change meanwhile, and the walk stops at null.
        unsafe {
            let mut operand = mlirValueGetFirstUse(self.raw);
            while !mlirOpOperandIsNull(operand) {
                users.push(Op::new(self.module, mlirOpOperandGetOwner(operand)));
                operand = mlirOpOperandGetNextUse(operand);
            }
        }
        users
    }

    /// Whether any op reads the value.
    pub fn is_used(self) -> bool {
        // SAFETY: the value is alive.
        unsafe { !mlirOpOperandIsNull(mlirValueGetFirstUse(self.raw)) }
    }

    /// Makes all users read `new` instead.
    pub fn replace_uses(self, new: Self) {
        if self != new {
            let users = if self.module.is_restricted() { self.users() } else { vec![self.module.root()] };
            users.into_iter().for_each(|user| self.module.will_change(user, Change::Contents));
            // SAFETY: both values are alive and of one module.
            unsafe { mlirValueReplaceAllUsesOfWith(self.raw, new.raw_in(self.module)) }
        }
    }
}
