//! Tensors, with the shapes and strides of PyTorch and DLPack.

use arrayvec::ArrayVec;

use super::{DataType, Info, Kind, MessageType, check_len, narrow, put, take};
use crate::{Error, Result, limits};

/// An array of numbers in up to eight dimensions: a [`TensorInfo`], and bytes.
///
/// ```
/// use hazcat::{DataType, Tensor, TensorInfo};
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
///
/// let mut scores = node.publisher::<Tensor>("/scores").build()?;
/// let mut tensor = scores.loan_with(TensorInfo::new(DataType::F32, &[2, 3])?)?;
/// assert_eq!(tensor.info().strides(), [3, 1]);
/// tensor.values_mut::<f32>()?.fill(0.5);
/// scores.publish(tensor)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub enum Tensor {}

/// How a tensor's bytes are arranged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    data_type: DataType,
    shape: Dimensions,
    strides: Dimensions,
    is_bool: bool,
}

const MAX_RANK: usize = 8;
/// Follows the info of a tensor of bools. The first release ignores it, and so sees bytes.
const BOOL_MARK: u8 = 1;
type Dimensions = ArrayVec<usize, MAX_RANK>;

impl TensorInfo {
    /// A tensor without gaps, whose last index changes fastest. An empty shape is one number.
    ///
    /// # Errors
    ///
    /// If there are more than eight dimensions.
    pub fn new(data_type: DataType, shape: &[usize]) -> Result<Self> {
        limits::check("the dimensions of a tensor", shape.len(), 0, MAX_RANK)?;
        let stride =
            |axis: usize| shape[axis + 1..].iter().fold(1, |all, &n| n.saturating_mul(all));
        let strides = (0..shape.len()).map(stride).collect();
        Ok(Self { data_type, shape: shape.iter().copied().collect(), strides, is_bool: false })
    }

    /// A tensor of bools, such as a mask. Its [type](Self::data_type) is `U8`, and each is 0 or 1.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new).
    pub fn of_bools(shape: &[usize]) -> Result<Self> {
        Ok(Self { is_bool: true, ..Self::new(DataType::U8, shape)? })
    }

    /// The same with other [strides](Self::strides).
    ///
    /// # Errors
    ///
    /// Unless there is one for each dimension.
    pub fn with_strides(self, strides: &[usize]) -> Result<Self> {
        let rank = self.shape.len();
        limits::check("the strides of this tensor", strides.len(), rank, rank)?;
        Ok(Self { strides: strides.iter().copied().collect(), ..self })
    }

    /// The type of the elements.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// Whether its bytes stand for [bools](Self::of_bools).
    pub fn is_bool(&self) -> bool {
        self.is_bool
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// For each dimension, the elements (not bytes) from one index to the next.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    pub(crate) fn expect(&self, data_type: DataType) -> Result<()> {
        if self.data_type != data_type {
            let actual = self.data_type;
            return Err(Error::invalid(format!("the tensor has {actual:?}, not {data_type:?}")));
        }
        Ok(())
    }
}

impl Kind for Tensor {
    type Info = TensorInfo;
    type Element = u8;

    fn message_type() -> MessageType {
        MessageType::new::<Self>("hazcat/Tensor")
    }

    fn len(info: &TensorInfo) -> Result<usize> {
        if info.shape.contains(&0) {
            return Ok(0);
        }
        let reach = |(&size, &stride): (&usize, &usize)| (size as u128 - 1) * stride as u128;
        let elements =
            info.shape.iter().zip(&info.strides).map(reach).fold(1, u128::saturating_add);
        narrow(elements.saturating_mul(info.data_type.size() as u128))
    }

    fn check(info: &TensorInfo, len: usize) -> Result<()> {
        check_len(format_args!("{info:?}"), Self::len(info)?, len)
    }
}

impl Info for TensorInfo {
    fn layout() -> String {
        "TensorInfo 1".into()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        put(&(self.data_type, &self.shape, &self.strides), out);
        out.extend(self.is_bool.then_some(BOOL_MARK));
    }

    fn decode(mut bytes: &[u8]) -> Result<Self> {
        let (data_type, shape, strides): (_, Dimensions, Dimensions) = take(&mut bytes)?;
        let is_bool = data_type == DataType::U8 && bytes.first() == Some(&BOOL_MARK);
        Self { is_bool, ..Self::new(data_type, &shape)? }.with_strides(&strides)
    }
}
