//! Custom calls that ropt does not know. Each calls a C function that the user supplies:
//!
//! ```c
//! int ropt_call_TARGET(const void *const *inputs, void *const *outputs, const int64_t *const *shapes, const char *config);
//! ```
//!
//! Its arrays are always dense and row-major, whatever layouts the call asks XLA for.

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::{func, memref, size, status};
use ropt_ir::{Attr, Builder, Dense, Result, Scalar, Type, Value};

use super::{Array, ArrayBuilder, ArrayShape, ensure};

impl<'m> ArrayBuilder<'_, 'm> {
    pub fn custom_call(
        &self,
        target: &str,
        operands: &[Array<'m>],
        results: &[ArrayShape],
        config: &str,
    ) -> Result<Vec<Array<'m>>> {
        // These only say where an array should lie.
        if matches!(
            target,
            "Sharding" | "LayoutConstraint" | "annotate_device_placement" | "xla.sdy.FuncResultSharding"
        ) {
            return Ok(operands.to_vec());
        }
        let b = self.b;
        let name = format!("ropt_call_{}", target.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        let module = b.block().parent().root();
        func::declare(
            Builder::at_start(module.body()).located(&b.location()),
            &name,
            Type::Function(vec![Scalar::Index.into(); 4], vec![Scalar::I32.into()]),
        );
        let declaration = func::lookup(module, &name).expect("it is declared");
        let is_same = declaration.attr(func::CUSTOM_CALL).is_none_or(|earlier| earlier.as_str() == Some(target));
        ensure(is_same && declaration.blocks().is_empty(), format!("another function is also named {name}"))?;
        declaration.set_attr(func::CUSTOM_CALL, Attr::String(target.to_owned()));

        // All buffers exist before the first address is taken, so that none of them gets the memory of another.
        let inputs = operands.iter().map(|&operand| self.interleaved(operand).value).collect_vec();
        let inputs = inputs.into_iter().map(|input| memref::of_tensor(b, input)).collect_vec();
        let outputs = results
            .iter()
            .map(|shape| memref::alloc(b, shape.tensor_type().shape(), shape.element.scalar))
            .collect_vec();
        let text = Dense::from_vec(Scalar::I8, config.bytes().chain([0]).collect::<Vec<_>>());
        let text =
            memref::of_tensor(b, arith::dense(b, &Type::Tensor(vec![config.len() as i64 + 1], Scalar::I8), text));
        let dims = operands
            .iter()
            .map(|operand| operand.dims())
            .chain(results.iter().map(|shape| shape.dims.clone()))
            .collect_vec();
        let table = |length: usize| memref::alloc(b, &[length.max(1) as i64], Scalar::Index);
        let shapes = dims.iter().map(|dims| table(dims.len())).collect_vec();
        let lists = [&inputs, &outputs, &shapes].map(|buffers| (table(buffers.len()), buffers));

        let fill = |table: Value<'m>, entries: Vec<Value<'m>>| {
            izip!(0.., entries).for_each(|(at, entry)| memref::store(b, entry, table, &[arith::index(b, at)]));
        };
        izip!(&shapes, &dims)
            .for_each(|(&shape, dims)| fill(shape, dims.iter().map(|&dim| size::value(b, dim)).collect()));
        lists.iter().for_each(|(table, buffers)| {
            fill(*table, buffers.iter().map(|&buffer| memref::address(b, buffer).value()).collect())
        });
        let arguments = lists
            .iter()
            .map(|(table, _)| *table)
            .chain([text])
            .map(|buffer| memref::address(b, buffer).value())
            .collect_vec();
        let outcome = func::call(b, &name, &arguments, &[Scalar::I32.into()])[0];
        status::assert(Expr::new(b, outcome).eq(0), &format!("{name} has failed"));

        let result = |(shape, output): (&ArrayShape, Value<'m>)| {
            let stored = memref::to_tensor_of(b, output, shape.tensor_type().shape(), true);
            self.deinterleaved(Array::new(stored, shape.element.real()), shape.element)
        };
        Ok(izip!(results, outputs).map(result).collect())
    }
}
