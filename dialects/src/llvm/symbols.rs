//! Functions and globals.

use std::cell::RefCell;
use std::collections::HashMap;

use itertools::Itertools;
use ropt_ir::{Attr, Builder, Dense, Number, Op, Scalar, Type, Value};

use super::{address_of, array, call, function_type};
use crate::func;

/// Who can refer to a symbol.
#[derive(Clone, Copy)]
pub enum Linkage {
    /// Other object files.
    External,
    /// Only this object file.
    Internal,
    /// Only this object file, whose symbol table leaves it out.
    Private,
}

impl From<Linkage> for Attr {
    fn from(linkage: Linkage) -> Self {
        Self::text(match linkage {
            Linkage::External => "#llvm.linkage<external>",
            Linkage::Internal => "#llvm.linkage<internal>",
            Linkage::Private => "#llvm.linkage<private>",
        })
    }
}

fn declaration<'m>(b: Builder<'m>, name: &str, parameters: &[Type], result: Option<Type>) -> Op<'m> {
    b.op("llvm.func").attr("sym_name", name).attr("function_type", function_type(parameters, result)).regions(1).build()
}

/// Adds a function. Returns a builder for its entry block, and its parameters.
pub fn function<'m>(
    b: Builder<'m>,
    name: &str,
    parameters: &[Type],
    result: Option<Type>,
) -> (Builder<'m>, Vec<Value<'m>>) {
    let entry = declaration(b, name, parameters, result).add_block(0, parameters);
    (Builder::at_end(entry), entry.arguments())
}

/// A global variable or constant.
#[derive(Clone, Copy)]
pub struct Global<'m>(Op<'m>);

impl<'m> Global<'m> {
    /// The global's address.
    pub fn address(self, b: Builder<'m>) -> Value<'m> {
        address_of(b, &func::name(self.0))
    }
}

/// A module's symbol table. It finds a symbol without a scan of the module, and adds new ones at the module's end.
pub struct Symbols<'m> {
    end: Builder<'m>,
    by_name: RefCell<HashMap<String, Op<'m>>>,
}

impl<'m> Symbols<'m> {
    /// The symbols that a module has now. Those that are later added or erased by other means are not tracked.
    pub fn of(module: Op<'m>) -> Self {
        Self { end: Builder::at_end(module.body()), by_name: func::symbol_table(module).into() }
    }

    /// The symbol with this name.
    pub fn get(&self, name: &str) -> Option<Op<'m>> {
        self.by_name.borrow().get(name).copied()
    }

    /// Whether a symbol has this name.
    pub fn contains(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    fn record(&self, symbol: Op<'m>) -> Op<'m> {
        self.by_name.borrow_mut().insert(func::name(symbol), symbol);
        symbol
    }

    /// Adds a [`function`].
    pub fn function(&self, name: &str, parameters: &[Type], result: Option<Type>) -> (Builder<'m>, Vec<Value<'m>>) {
        let (b, arguments) = function(self.end, name, parameters, result);
        self.record(b.block().parent());
        (b, arguments)
    }

    /// Calls a function of a library or a runtime. The first call declares it.
    pub fn call_external(&self, b: Builder<'m>, name: &str, arguments: &[Value<'m>], result: Option<Type>) -> Op<'m> {
        if !self.contains(name) {
            let parameters = arguments.iter().map(|argument| argument.ty()).collect_vec();
            self.record(declaration(self.end, name, &parameters, result.clone()));
        }
        call(b, name, arguments, result)
    }

    fn global(&self, name: &str, ty: Type, value: Attr, linkage: Linkage, alignment: i64) -> Op<'m> {
        let op = self.end.op("llvm.mlir.global").attr("sym_name", name).attr("global_type", ty).attr("value", value);
        self.record(op.attr("linkage", linkage).attr("alignment", alignment).regions(1).build())
    }

    /// Adds an internal variable that starts as all zeros.
    pub fn variable(&self, name: &str, ty: Type, alignment: i64) -> Global<'m> {
        Global(self.global(name, ty, Attr::text("#llvm.zero"), Linkage::Internal, alignment))
    }

    /// Adds a private array of constants.
    pub fn constant_array(&self, name: &str, element: Scalar, numbers: &[Number], alignment: i64) -> Global<'m> {
        let length = numbers.len() as i64;
        let value = Attr::Dense(Type::Tensor(vec![length], element), Dense::new(element, numbers.iter().copied()));
        let global = self.global(name, array(length, element), value, Linkage::Private, alignment);
        global.set_attr("constant", Attr::Unit);
        Global(global)
    }

    /// Has a function run when the library is unloaded or the process exits.
    pub fn run_on_unload(&self, function: &str) {
        const DEFAULT_PRIORITY: i32 = 65535;
        let op = self.end.op("llvm.mlir.global_dtors").attr("dtors", Attr::from_iter([Attr::Symbol(function.into())]));
        let op = op.attr("priorities", Attr::from_iter([DEFAULT_PRIORITY]));
        op.attr("data", Attr::from_iter([Attr::text("#llvm.zero")])).build();
    }
}
