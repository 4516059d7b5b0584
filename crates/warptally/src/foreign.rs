//! `glam`'s types as arguments and elements. Those with padding, such as `Vec3A`, are left out.
#![cfg(feature = "glam")]

use crate::element::Number;
use crate::{DeviceCopy, Element};

macro_rules! of_numbers {
    ($($($name:ident)* : $number:ty, $to_array:ident;)*) => {$($(
        // SAFETY: on every target it is laid out as this array.
        unsafe impl DeviceCopy for glam::$name {
            fn write_bytes(&self, out: &mut [u8]) {
                self.$to_array().write_bytes(out);
            }
        }

        // SAFETY: it has numbers and no padding, and an alignment divides the size.
        unsafe impl Element for glam::$name {
            const NUMBER: Number = <$number>::NUMBER;
            const WIDTH: usize = align_of::<Self>();
        }
    )*)*};
}

of_numbers! {
    Vec2 Vec3 Vec4 Quat: f32, to_array;
    Mat2 Mat3 Mat4: f32, to_cols_array;
    DVec2 DVec3 DVec4: f64, to_array;
    IVec2 IVec3 IVec4: i32, to_array;
    UVec2 UVec3 UVec4: u32, to_array;
}
