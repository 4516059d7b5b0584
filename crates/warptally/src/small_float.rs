//! What the floats narrower than `f32` have in common.

/// Declares a float that is stored as `$storage`. The type must have a `to_f32` of its own.
macro_rules! small_float {
    ($(#[$doc:meta])* $name:ident($storage:ty)) => {
        $(#[$doc])*
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub struct $name($storage);

        impl $name {
            pub const ZERO: Self = Self(0);

            #[inline(always)]
            pub const fn from_bits(bits: $storage) -> Self {
                Self(bits)
            }

            #[inline(always)]
            pub const fn to_bits(self) -> $storage {
                self.0
            }

            pub(crate) fn to_le_bytes(self) -> [u8; size_of::<$storage>()] {
                self.0.to_le_bytes()
            }
        }

        impl From<$name> for f32 {
            #[inline(always)]
            fn from(value: $name) -> f32 {
                value.to_f32()
            }
        }

        impl PartialEq for $name {
            #[inline(always)]
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                core::fmt::Debug::fmt(&self.to_f32(), f)
            }
        }
    };
}

pub(crate) use small_float;
