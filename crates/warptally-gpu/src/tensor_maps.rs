//! Arguments as a GPU takes them. A tensor map's bytes are the driver's secret, so the driver makes those.

use warptally_core::{Arg, Scalar, TensorMap, Value};

use crate::GpuError;
use crate::link::Link;
use crate::protocol::{Request, TiledMap};

/// Like [`Value::encode`], with the driver's own tensor maps.
pub(crate) fn encode(link: &mut Link, arg: &Arg, address_of: &dyn Fn(usize) -> u64) -> Result<Vec<u8>, GpuError> {
    let mut encoded = arg.value.encode(address_of);
    for field in arg.fields() {
        if let Value::TensorMap { buffer, offset, map } = field.value {
            let bytes: Vec<u8> = link.ask(&Request::EncodeMap(tiled(map, address_of(*buffer) + offset)))?;
            encoded.splice(field.bytes.start as usize..field.bytes.end as usize, bytes);
        }
    }
    Ok(encoded)
}

fn tiled(map: &TensorMap, address: u64) -> TiledMap {
    // Each enum counts from its smallest size, and 0 is none.
    let code = |bytes: u32, smallest: u32| (bytes / smallest).checked_ilog2().map_or(0, |steps| steps + 1);
    TiledMap {
        data_type: data_type(map.element),
        address,
        dims: map.dims.clone(),
        strides: map.strides.clone(),
        box_dims: map.box_dims.clone(),
        element_strides: map.element_strides.clone(),
        swizzle: code(map.swizzle, 32),
        l2_promotion: code(map.l2_promotion, 64),
        oob_fill: map.fills_nan.into(),
    }
}

/// Its `CUtensorMapDataType`. Types that have none are copied as unsigned integers.
fn data_type(element: Scalar) -> u32 {
    match element {
        Scalar::U8 | Scalar::I8 | Scalar::E4m3 | Scalar::E5m2 => 0,
        Scalar::U16 | Scalar::I16 => 1,
        Scalar::U32 => 2,
        Scalar::I32 => 3,
        Scalar::U64 => 4,
        Scalar::I64 => 5,
        Scalar::F16 => 6,
        Scalar::F32 => 7,
        Scalar::F64 => 8,
        Scalar::Bf16 => 9,
    }
}
