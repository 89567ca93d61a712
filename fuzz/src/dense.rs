//! Densifying and dequantizing end in a valid tensor of the right shape, or in a refusal.

use tensorwire_codec::{DType, Item, Layout, Limits, Tensor};

/// A bound on dense forms that keeps them quick.
pub(crate) fn limits() -> Limits {
    Limits::default().with_max_item_bytes(1 << 13)
}

pub(crate) fn check(item: &Item) {
    for part in item.walk() {
        let whole = part.as_composite().and_then(|composite| composite.rule().spec());
        let Some(spec) = part.as_tensor().map(Tensor::spec).or(whole) else { continue };
        if let Ok(dense) = part.to_dense(&limits()) {
            check_result(dense, spec.dtype(), spec.shape());
        }
        let Some(tensor) = part.as_tensor() else { continue };
        if let Ok(real) = tensor.dequantize(&limits()) {
            check_result(real, &DType::Float32, spec.shape());
        }
        // The parameters of this extension layout are a Hurray descriptor.
        if let Ok(native) = tensorwire_convert::fuzzing::hurray::densify(tensor, &limits()) {
            assert_eq!((native.dtype(), native.shape()), (spec.dtype(), spec.shape()));
        }
    }
}

fn check_result(result: Tensor, dtype: &DType, shape: &[u64]) {
    let (spec, buffers) = result.into_parts();
    assert_eq!((spec.dtype(), spec.shape(), spec.layout()), (dtype, shape, &Layout::RowMajor));
    Tensor::new(spec, buffers).expect("a dense form is valid");
}
