//! What a benchmark found, and how it is printed.

use std::time::Duration;

use serde::Serialize;

#[derive(Default)]
pub struct Figures {
    summary: Option<Summary>,
    /// Each name ends in its unit.
    others: Vec<(&'static str, f64)>,
}

#[derive(Debug, PartialEq, Serialize)]
struct Summary {
    runs: usize,
    median_seconds: f64,
    worst_seconds: f64,
    seconds: Vec<f64>,
}

impl Summary {
    fn of(samples: &[Duration]) -> Self {
        let seconds = Vec::from_iter(samples.iter().map(|sample| sample.as_millis() as f64 / 1000.0));
        Self { runs: samples.len(), median_seconds: rounded(median(&seconds)), worst_seconds: worst(&seconds), seconds }
    }
}

pub fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

pub fn worst(samples: &[f64]) -> f64 {
    samples.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}

/// The standard error of one sample's mean is not a number.
pub fn mean_and_its_error(samples: &[f64]) -> (f64, f64) {
    let count = samples.len() as f64;
    let mean = samples.iter().sum::<f64>() / count;
    let variance = samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f64>() / (count - 1.0);
    (mean, (variance / count).sqrt())
}

pub fn median_seconds(samples: &[Duration]) -> f64 {
    median(&Vec::from_iter(samples.iter().map(Duration::as_secs_f64)))
}

pub fn worst_seconds(samples: &[Duration]) -> f64 {
    worst(&Vec::from_iter(samples.iter().map(Duration::as_secs_f64)))
}

pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

fn rounded(figure: f64) -> f64 {
    (figure * 1000.0).round() / 1000.0
}

impl Figures {
    pub fn of(samples: Vec<Duration>) -> Self {
        Self { summary: Some(Summary::of(&samples)), others: Vec::new() }
    }

    /// With the floor's samples from the same runs, and those of the model of kube-aws.
    pub fn beside(samples: Vec<Duration>, floor: &[Duration], baseline: Option<&[Duration]>) -> Self {
        let (own, least) = (median_seconds(&samples), floor.iter().min().copied().unwrap_or_default());
        let floor = median_seconds(floor);
        let figures = Self::of(samples).with("floor_seconds", floor).with("least_floor_seconds", least.as_secs_f64());
        let figures =
            baseline.into_iter().fold(figures, |it, runs| it.with("kube_aws_model_seconds", median_seconds(runs)));
        figures.with("seconds_over_the_floor", own - floor).with("times_the_floor", own / floor)
    }

    pub fn with(mut self, name: &'static str, figure: f64) -> Self {
        self.others.push((name, rounded(figure)));
        self
    }

    pub fn to_json(&self) -> serde_json::Value {
        let mut object = self.summary.as_ref().map_or(serde_json::json!({}), |summary| serde_json::json!(summary));
        self.others.iter().for_each(|(name, figure)| object[name] = (*figure).into());
        object
    }

    pub fn print(&self, name: &str, help: &str) {
        match &self.summary {
            Some(Summary { runs, median_seconds, worst_seconds, .. }) => {
                println!("{name}: median {median_seconds:.3} s, worst {worst_seconds:.3} s, {runs} runs");
            }
            None => println!("{name}:"),
        }
        println!("  {help}");
        for (name, figure) in &self.others {
            println!("  {}: {figure:.*}", name.replace('_', " "), if figure.abs() < 100.0 { 2 } else { 0 });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mean_comes_with_its_standard_error() {
        assert_eq!(mean_and_its_error(&[2.0, 8.0]), (5.0, 3.0));
    }

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        let summary = Summary::of(&[900, 100, 400, 200].map(Duration::from_millis));
        assert_eq!((summary.median_seconds, summary.worst_seconds), (0.3, 0.9));
        assert_eq!(summary.seconds, [0.9, 0.1, 0.4, 0.2]);
        assert_eq!(Summary::of(&[300, 100, 200].map(Duration::from_millis)).median_seconds, 0.2);
    }
}
