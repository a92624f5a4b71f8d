//! Which channels of a head pair up, and by what angle each pair turns.

use std::f64::consts::TAU;

use anyhow::{Context, Result, ensure};

use crate::graph::{OpParams, Params, RawNode};
use crate::numerics::budget::F32_ROUNDING;
use crate::numerics::precision::Functions;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Neighbouring channels pair up. In all other modes, the two halves of the rotated channels do.
    Normal = 0,
    Neox = 2,
    /// Four runs of pairs take the token's time, height, width and a further position.
    Multi = 8,
    /// Two runs of pairs take its two coordinates, and each run starts again at the highest frequency.
    Vision = 24,
    /// Pairs take time, height and width in turn, and the further position once a section is used up.
    Interleaved = 40,
}

impl Mode {
    fn numbered(number: usize) -> Result<Self> {
        let modes = [Self::Normal, Self::Neox, Self::Multi, Self::Vision, Self::Interleaved];
        modes.into_iter().find(|mode| *mode as usize == number).context("`mode` must be 0, 2, 8, 24 or 40")
    }
}

#[derive(Clone, Copy)]
pub struct Angles {
    pub mode: Mode,
    /// The channels that rotate, starting at `first_channel`.
    pub channels: usize,
    pub first_channel: usize,
    /// The pairs that take each of a token's four positions, in modes 8 and 40. By default they are three equal runs, so
    /// long that mode 8 never reaches the third.
    pub own_sections: Option<[usize; 4]>,
    pub freq_base: f32,
    pub freq_scale: f32,
    pub ext_factor: f32,
    pub attn_factor: f32,
    pub n_ctx_orig: i32,
    pub beta_fast: f32,
    pub beta_slow: f32,
    /// Whether the pairs that YaRN blends start and end at whole numbers.
    pub truncate: bool,
}

/// Two channels that turn together, the same in every head.
pub struct Pair {
    pub channels: [usize; 2],
    /// Which of a token's positions it takes.
    stream: usize,
    frequency: f64,
    /// The power of the frequency ratio in the frequency.
    step: usize,
}

/// What one token does to one pair.
#[derive(Clone, Copy)]
pub struct Rotation {
    pub angle: f64,
    pub sin: f64,
    pub cos: f64,
}

impl Angles {
    /// The original scheme on whole heads, without any extension of the context.
    pub fn plain(params: &Params, channels: usize) -> Result<Self> {
        Ok(Self {
            mode: Mode::numbered(params.size("mode")?)?,
            channels,
            first_channel: 0,
            own_sections: None,
            freq_base: 10000.0,
            freq_scale: 1.0,
            ext_factor: 0.0,
            attn_factor: 1.0,
            n_ctx_orig: 0,
            beta_fast: 1.0,
            beta_slow: 1.0,
            truncate: params.flag("truncate")?,
        })
    }

    pub fn read(node: &RawNode) -> Result<Self> {
        let ([dims, mode, fractional], [first_channel]) = (node.sizes(1)?, node.sizes(15)?);
        let (mode, [n_ctx_orig]) = (Mode::numbered(mode)?, node.integers(4));
        let [freq_base, freq_scale, ext_factor, attn_factor, beta_fast, beta_slow] = node.reals(5);
        let channels = if mode == Mode::Vision { 2 * dims } else { dims };
        let own_sections = Some(node.sizes(11)?).filter(|_| !matches!(mode, Mode::Normal | Mode::Neox));
        Ok(Self {
            mode,
            channels,
            first_channel,
            own_sections,
            freq_base,
            freq_scale,
            ext_factor,
            attn_factor,
            n_ctx_orig,
            beta_fast,
            beta_slow,
            truncate: fractional == 0,
        })
    }

    pub fn op_params(self) -> OpParams {
        let Self { freq_base, freq_scale, ext_factor, attn_factor, beta_fast, beta_slow, .. } = self;
        OpParams::integers([0, self.dims() as i32, self.mode as i32, (!self.truncate).into(), self.n_ctx_orig])
            .and_reals(5, [freq_base, freq_scale, ext_factor, attn_factor, beta_fast, beta_slow])
            .and_integers(11, self.sections().unwrap_or_default().map(|pairs| pairs as i32))
            .and_integers(15, [self.first_channel as i32])
    }

    /// Takes `sections`, or the three equal ones of `section`.
    pub fn with_sections(self, params: &Params) -> Result<Self> {
        let (each, listed) =
            (params.size("section")?, Some(params.shape("sections")?).filter(|pairs| *pairs != [0; 4]));
        if each == 0 {
            let has_sections = matches!(self.mode, Mode::Multi | Mode::Interleaved);
            ensure!(listed.is_none() || has_sections, "`sections` needs mode 8 or 40");
            return Ok(Self { own_sections: listed, ..self });
        }
        ensure!(listed.is_none(), "`section` and `sections` exclude each other");
        let covers = self.mode == Mode::Multi && (self.channels.div_ceil(6)..=self.channels / 2).contains(&each);
        ensure!(covers, "`section` needs mode 8, and must be from a sixth to half of `n_dims`");
        Ok(Self { own_sections: Some([each, each, each, 0]), ..self })
    }

    /// Fails if these rotations are not defined on a head of `width` channels.
    pub fn check(self, width: usize) -> Result<()> {
        if let Some(pairs) = self.own_sections {
            ensure!(
                self.mode != Mode::Vision || pairs[..2] == [self.channels / 4; 2],
                "mode 24 needs two equal sections"
            );
            ensure!(pairs[..3] != [0; 3], "one of the first three `sections` must have a pair");
            ensure!(pairs.iter().sum::<usize>() <= width, "the sections must fit in the head");
        }
        let all_even = [width, self.channels, self.first_channel].iter().all(|size| size.is_multiple_of(2));
        ensure!(
            all_even && self.channels >= 4 && self.first_channel + self.channels <= width,
            "the head, `n_dims` (4 or more) and `n_offs` must be even, and fit"
        );
        ensure!(
            self.mode != Mode::Vision || (self.channels == width && width.is_multiple_of(4)),
            "mode 24 rotates whole heads, in four equal parts"
        );
        ensure!(self.freq_base > 1.0 && self.freq_scale > 0.0, "`freq_base` or `fs` is out of range");
        Ok(())
    }

    /// The `dims` of the frequencies. In vision mode each coordinate has half the channels.
    pub fn dims(self) -> usize {
        if self.mode == Mode::Vision { self.channels / 2 } else { self.channels }
    }

    /// The pairs that take each of a token's four positions, in the modes that have four.
    pub fn sections(self) -> Option<[usize; 4]> {
        let (third, quarter) = (self.channels / 3, self.channels / 4);
        match self.mode {
            Mode::Normal | Mode::Neox => None,
            Mode::Multi | Mode::Interleaved => self.own_sections.or(Some([third, third, third, 0])),
            Mode::Vision => self.own_sections.or(Some([quarter, quarter, 0, 0])),
        }
    }

    /// The positions that each token has.
    pub fn streams(self) -> usize {
        if self.sections().is_some() { 4 } else { 1 }
    }

    /// Which of a token's positions `pair` takes. Sections that do not cover all pairs repeat.
    fn stream(self, pair: usize) -> usize {
        let Some(sections) = self.sections() else { return 0 };
        let place = pair % sections.iter().sum::<usize>();
        match self.mode {
            Mode::Interleaved if place / 3 < sections[place % 3] => place % 3,
            Mode::Interleaved => 3,
            _ => (0..4).filter(|&stream| sections[..=stream].iter().sum::<usize>() <= place).count(),
        }
    }

    /// The ratio of one pair's frequency to that of the pair before.
    fn frequency_ratio(self) -> f64 {
        f64::from(self.freq_base).powf(-2.0 / self.dims() as f64)
    }

    /// YaRN leaves the pairs that turn more than `beta_fast` times in the trained context unscaled, scales
    /// those that turn less than `beta_slow` times, and blends those between.
    fn blended_pairs(self) -> (f64, f64) {
        let dims = self.dims() as f64;
        let pair_turning = |turns: f32| {
            dims * (f64::from(self.n_ctx_orig) / (f64::from(turns) * TAU)).ln() / (2.0 * f64::from(self.freq_base).ln())
        };
        let (first, last) = (pair_turning(self.beta_fast), pair_turning(self.beta_slow));
        let (first, last) = if self.truncate { (first.floor(), last.ceil()) } else { (first, last) };
        (first.max(0.0), last.min(dims - 1.0))
    }

    fn frequency_factor(self, pair: usize) -> f64 {
        let (first, last) = self.blended_pairs();
        let unscaled =
            (1.0 - ((pair as f64 - first) / (last - first).max(0.001)).clamp(0.0, 1.0)) * f64::from(self.ext_factor);
        unscaled + (1.0 - unscaled) * f64::from(self.freq_scale)
    }

    pub fn gain(self) -> f64 {
        let yarn = if self.ext_factor == 0.0 { 1.0 } else { 1.0 - 0.1 * f64::from(self.freq_scale).ln() };
        f64::from(self.attn_factor) * yarn
    }

    pub fn pairs(self, divisors: Option<&[f64]>) -> Vec<Pair> {
        let pairs = self.channels / 2;
        let pair = |pair: usize| {
            let step = if self.mode == Mode::Vision { pair % (pairs / 2) } else { pair };
            let divisor = divisors.map_or(1.0, |divisors| divisors[pair]);
            let channels = if self.mode == Mode::Normal { [2 * pair, 2 * pair + 1] } else { [pair, pair + pairs] };
            Pair {
                channels: channels.map(|channel| channel + self.first_channel),
                stream: self.stream(pair),
                frequency: self.frequency_ratio().powi(step as i32) / divisor * self.frequency_factor(pair),
                step,
            }
        };
        (0..pairs).map(pair).collect()
    }

    /// The error of a rotated pair at any angle, relative to its length. The angle is an f32, so it grows with the position.
    pub fn relative_error(self, functions: &Functions, pair: &Pair) -> impl Fn(f64) -> f64 {
        let frequency_error =
            functions.power_error(self.frequency_ratio(), pair.step as f64) + functions.divide_error();
        // Blending takes a difference from 1, which loses digits where the scaled frequency is much the smaller.
        let blending = if self.ext_factor == 0.0 { 0.0 } else { functions.divide_error() + 2.0 * F32_ROUNDING }
            / f64::from(self.freq_scale).min(1.0);
        // Fractional ends of the blend come from logarithms in f32, so the share of each pair between them is inexact.
        let (first, last) = self.blended_pairs();
        let is_between = !self.truncate && (first - 1.0..last + 1.0).contains(&(pair.step as f64));
        let share_error = if is_between { 8.0 * F32_ROUNDING * (first + last) / (last - first).max(1.0) } else { 0.0 };
        let blending = blending + share_error * f64::from(self.ext_factor) / self.frequency_factor(pair.step);
        move |angle| {
            angle.abs() * (frequency_error + blending + 4.0 * F32_ROUNDING)
                + 2.0 * functions.sin_error
                + functions.log_error
                + 8.0 * F32_ROUNDING
        }
    }
}

/// For each token, the rotation of each pair.
pub fn rotations(pairs: &[Pair], positions: &[f64], tokens: usize) -> Vec<Rotation> {
    let rotation = |token: usize, pair: &Pair| {
        let angle = positions[pair.stream * tokens + token] * pair.frequency;
        let (sin, cos) = angle.sin_cos();
        Rotation { angle, sin, cos }
    };
    (0..tokens).flat_map(|token| pairs.iter().map(move |pair| rotation(token, pair))).collect()
}
