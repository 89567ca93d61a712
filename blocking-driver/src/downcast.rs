//! Recognises a few types among a caller's sinks and sources, which need not be `'static`.

#![allow(unsafe_code)]

use std::any::TypeId;
use std::ptr;

/// A type that no other can be mistaken for once lifetimes are erased.
///
/// # Safety
///
/// It must have no lifetime parameter, nor any parameter that holds one.
pub(crate) unsafe trait LifetimeFree: 'static {}

macro_rules! lifetime_free {
    ($($name:ty),+) => {$(
        // SAFETY: the type has no parameter.
        unsafe impl LifetimeFree for $name {}
    )+};
}

lifetime_free!(crate::OutputFile, std::fs::File, std::io::PipeReader, std::io::PipeWriter);
lifetime_free!(
    std::io::Stdin,
    std::io::Stdout,
    std::process::ChildStdin,
    std::process::ChildStdout
);

/// Whether `V` is `T`, lifetimes aside. The compiler knows the answer.
#[inline]
pub(crate) fn is<T: 'static, V>() -> bool {
    typeid::of::<V>() == TypeId::of::<T>()
}

/// `value`, if it is a `T`.
#[inline]
pub(crate) fn as_mut<T: LifetimeFree, V>(value: &mut V) -> Option<&mut T> {
    // SAFETY: the types are the same.
    is::<T, V>().then(|| unsafe { &mut *ptr::from_mut(value).cast() })
}

/// The `T` that `value` is or refers to.
#[cfg(unix)]
pub(crate) fn behind<T: LifetimeFree, V>(value: &V) -> Option<&T> {
    let value = ptr::from_ref(value);
    if is::<&T, V>() || is::<&mut T, V>() {
        // SAFETY: `value` is a reference to a `T`, which lasts at least as long as its own borrow.
        return Some(unsafe { &**value.cast::<*const T>() });
    }
    // SAFETY: the types are the same.
    is::<T, V>().then(|| unsafe { &*value.cast() })
}
