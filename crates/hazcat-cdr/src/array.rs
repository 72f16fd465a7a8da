//! The multi-arrays of `std_msgs`.
//!
//! There a dimension's stride is the count of elements in one whole run of it, which is a tensor's
//! stride of the dimension before.

use hazcat_core::{DataType, Error, Kind, Result, Tensor, TensorInfo};

use crate::stream::{Reader, Writer};

/// Writes a tensor without the gaps that it may have.
pub(crate) fn write_tensor(info: &TensorInfo, body: &[u8], out: &mut Writer<'_>) -> Result<()> {
    Tensor::check(info, body.len())?;
    let (shape, size) = (info.shape(), info.data_type().size());
    let elements = |shape: &[usize]| shape.iter().fold(1, |all, &n| n.saturating_mul(all));
    out.count(shape.len())?;
    for axis in 0..shape.len() {
        out.text("")?;
        out.count(shape[axis])?;
        out.count(elements(&shape[axis..]))?;
    }
    out.u32(0);
    // Overlapping strides can describe far more elements than the body has.
    u32::try_from(elements(shape).saturating_mul(size))
        .map_err(|_| Error::invalid(format!("{info:?} is over 4 GiB; send it in parts")))?;
    out.count(elements(shape))?;
    if elements(shape) > 0 {
        gather(shape, info.strides(), size, body, out.aligned(size));
    }
    Ok(())
}

/// The tensor is not empty, and lies within `body`.
fn gather(shape: &[usize], strides: &[usize], size: usize, body: &[u8], out: &mut Vec<u8>) {
    match (shape, strides) {
        ([len], [1]) => out.extend_from_slice(&body[..len * size]),
        ([len, shape @ ..], [stride, strides @ ..]) => (0..*len)
            .for_each(|index| gather(shape, strides, size, &body[index * stride * size..], out)),
        _ => out.extend_from_slice(&body[..size]),
    }
}

/// Writes values of `size` bytes with no dimensions, as ROS programs do for a plain list.
pub(crate) fn write_slice(size: usize, body: &[u8], out: &mut Writer<'_>) -> Result<()> {
    out.count(0)?;
    out.u32(0);
    out.count(body.len() / size)?;
    if !body.is_empty() {
        out.aligned(size).extend_from_slice(body);
    }
    Ok(())
}

/// A multi-array as it lies in a message.
pub(crate) struct Array<'a> {
    /// The size and stride of each.
    dimensions: Vec<(usize, usize)>,
    /// From the offset on, in the message's byte order.
    pub(crate) values: &'a [u8],
}

impl<'a> Array<'a> {
    pub(crate) fn read(from: &mut Reader<'a>, size: usize) -> Result<Self> {
        let dimensions = (0..from.count()?)
            .map(|_| from.bytes().and_then(|_label| Ok((from.count()?, from.count()?))))
            .collect::<Result<_, _>>()?;
        let (offset, count) = (from.count()?, from.count()?);
        let values = from.values(count, size)?.get(offset * size..).ok_or_else(|| {
            Error::invalid(format!("the array's offset is {offset}, but it has {count} values"))
        })?;
        Ok(Self { dimensions, values })
    }

    /// Also tells whether its strides had to be set aside.
    pub(crate) fn tensor_info(&self, data_type: DataType) -> Result<(TensorInfo, bool)> {
        let (mut shape, mut strides): (Vec<_>, Vec<_>) = self.dimensions.iter().copied().unzip();
        if shape.is_empty() {
            shape.push(self.values.len() / data_type.size());
        }
        strides.push(1);
        let (packed, len) = (TensorInfo::new(data_type, &shape)?, self.values.len());
        // Many programs leave strides at zero, or give a tensor's. Those too small to hold their own
        // dimension are taken to mean no gaps.
        let holds = |axis: usize| strides[axis] >= shape[axis].saturating_mul(strides[axis + 1]);
        if shape.len() == 1 || !(1..shape.len()).all(holds) {
            return Tensor::check(&packed, len).map(|()| (packed, false));
        }
        let given = packed.clone().with_strides(&strides[1..]);
        match given.and_then(|info| Tensor::check(&info, len).map(|()| info)) {
            // There is no room for gaps, so the strides are wrong. Some programs count bytes.
            Err(_) if Tensor::len(&packed).is_ok_and(|whole| whole == len) => Ok((packed, true)),
            given => given.map(|info| (info, false)),
        }
    }
}
