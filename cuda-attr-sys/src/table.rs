//! The function table.

use core::ffi::{CStr, c_char, c_int, c_uchar, c_uint, c_ulonglong, c_void};
use core::ptr::NonNull;
use core::{fmt, mem};
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use crate::generated::prototypes;
use crate::symbols::with_symbols;
use crate::*;

/// A row of [`Functions`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Symbol {
    /// The exact exported name.
    pub name: &'static str,
    /// The first version that exports it, as `cuDriverGetVersion` counts: 13020 is CUDA 13.2.
    pub since: u32,
}

/// Finds the address of a symbol that has no row in the table, or gives null.
#[derive(Clone)]
pub(crate) struct OtherSymbols(
    pub Arc<dyn Fn(&CStr) -> *const c_void + Send + Sync + RefUnwindSafe>,
);

impl fmt::Debug for OtherSymbols {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OtherSymbols").finish_non_exhaustive()
    }
}

/// Ties a row to bindgen's prototype. An unnamed constant is checked, but never linked.
macro_rules! check_signature {
    ($name:ident hidden $signature:ty) => {};
    ($name:ident $signature:ty) => {
        const _: $signature = prototypes::$name;
    };
}

macro_rules! define_table {
    ($($since:literal $name:ident $([$hidden:ident])? ($($arg:ident: $ty:ty),*);)*) => {
        /// Pointers to the driver's calls. A call that the driver lacks is `None`.
        #[derive(Clone, Debug, Default)]
        #[non_exhaustive]
        pub struct Functions {
            $(
                #[doc = concat!("Exported from driver version ", $since, " on.")]
                pub $name: Option<unsafe extern "C" fn($($arg: $ty),*) -> CUresult>,
            )*
            pub(crate) other_symbols: Option<OtherSymbols>,
        }

        $(check_signature!($name $($hidden)? unsafe extern "C" fn($($ty),*) -> CUresult);)*

        impl Functions {
            /// Every row of the table.
            pub const SYMBOLS: &[Symbol] = &[$(Symbol { name: stringify!($name), since: $since }),*];

            /// Fills the table by asking `lookup` for each exact exported name.
            ///
            /// Do not answer with `cuGetProcAddress`: it picks a signature by version, and an
            /// older driver answers a request for a new one with an old one.
            ///
            /// # Safety
            ///
            /// `lookup` must return null, or the function that the CUDA driver exports under
            /// that name, or one with the same signature.
            pub unsafe fn load_with(mut lookup: impl FnMut(&CStr) -> *const c_void) -> Self {
                Self {
                    $($name: {
                        let pointer = lookup(const { c_name(concat!(stringify!($name), "\0")) });
                        // SAFETY: null is `None`, and the caller vouches for the signature.
                        unsafe {
                            mem::transmute::<
                                *const c_void,
                                Option<unsafe extern "C" fn($($ty),*) -> CUresult>,
                            >(pointer)
                        }
                    },)*
                    other_symbols: None,
                }
            }

            /// The address of the function that the driver exports under exactly this name.
            ///
            /// A name that has a row is answered from the table. Any other name is looked up in the library that
            /// [`load`](Self::load) opened, so a table from [`load_with`](Self::load_with) knows only its rows.
            pub fn lookup(&self, name: &CStr) -> Option<NonNull<c_void>> {
                let address = match name.to_str() {
                    $(Ok(stringify!($name)) => self.$name? as *const c_void,)*
                    _ => self.other_symbols.as_ref()?.0(name),
                };
                NonNull::new(address.cast_mut())
            }

            /// Whether the table has a row of this name, and the row is filled.
            pub fn has(&self, name: &str) -> bool {
                match name {
                    $(stringify!($name) => self.$name.is_some(),)*
                    _ => false,
                }
            }
        }
    };
}

with_symbols!(define_table);

const fn c_name(name: &str) -> &CStr {
    match CStr::from_bytes_with_nul(name.as_bytes()) {
        Ok(name) => name,
        Err(_) => panic!("a symbol's name ends at its only NUL"),
    }
}
