//! Order statistics.

use serde::{Deserialize, Serialize};

/// The `q`-quantile of `values`, interpolated between ranks. Panics if there are none.
pub fn quantile(values: &[f64], q: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = q * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

pub fn p99(values: &[f64]) -> f64 {
    quantile(values, 0.99)
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// A median and the quartiles around it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Spread {
    pub fn of(values: &[f64]) -> Self {
        Self { low: quantile(values, 0.25), median: median(values), high: quantile(values, 0.75) }
    }

    /// The spread of `a[i] / b[i]`, unless some `b[i]` is zero.
    ///
    /// A machine's speed drifts between rounds, but little within one. Dividing round by round
    /// cancels that drift, which dividing two medians does not.
    pub fn of_ratios(a: &[f64], b: &[f64]) -> Option<Self> {
        let ratios: Vec<f64> = a.iter().zip(b).map(|(a, b)| a / b).collect();
        ratios.iter().all(|ratio| ratio.is_finite()).then(|| Self::of(&ratios))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_interpolate_between_ranks() {
        let values = [40.0, 10.0, 30.0, 20.0];
        assert_eq!(Spread::of(&values), Spread { low: 17.5, median: 25.0, high: 32.5 });
        assert_eq!((quantile(&values, 0.0), quantile(&values, 1.0)), (10.0, 40.0));
        assert_eq!(p99(&(0..=100).map(f64::from).collect::<Vec<_>>()), 99.0);
        assert_eq!(p99(&[7.0]), 7.0);
        assert_eq!(mean(&[1.0, 2.0, 9.0]), 4.0);
    }

    #[test]
    fn ratios_are_taken_round_by_round() {
        // The medians are equal, yet the first took half the time in two rounds of three.
        let (a, b) = ([1.0, 4.0, 8.0], [2.0, 8.0, 4.0]);
        assert_eq!(median(&a), median(&b));
        assert_eq!(Spread::of_ratios(&a, &b).unwrap().median, 0.5);
    }

    #[test]
    fn there_is_no_ratio_to_zero() {
        assert_eq!(Spread::of_ratios(&[0.0, 1.0], &[0.0, 1.0]), None);
    }
}
