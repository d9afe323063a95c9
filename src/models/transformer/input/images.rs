//! Pictures as pixel values, by the model's `preprocessor_config.json`.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Rgb, RgbImage};
use serde_json::Value;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::models::Config;
use crate::models::transformer::families::{Sides, refuse_unless};
use crate::models::transformer::resample::Filter;
use crate::models::transformer::{Family, Model, Patches};
use crate::output;
use crate::tensor::Tensor;
use crate::tensor::random::Stream;
use crate::text::MAX_SETTINGS_BYTES;

pub(super) struct Preprocessor {
    size: Option<[usize; 2]>,
    filter: Filter,
    scale: f64,
    mean: [f64; 3],
    deviation: [f64; 3],
}

impl Preprocessor {
    pub fn of(model: &Model, patches: Patches, notes: &mut Vec<String>) -> Result<Self> {
        let load = |file| -> Result<Option<Config>> {
            let json = model.checkpoint.json_beside(file, MAX_SETTINGS_BYTES)?;
            json.as_ref().map(Config::new).transpose()
        };
        // Transformers 5 saves a whole processor in one file.
        let nested = load("processor_config.json")?.and_then(|all| all.nested("image_processor"));
        let config = if nested.is_some() { nested } else { load("preprocessor_config.json")? };
        if config.is_none() {
            let [height, width] = patches.image;
            notes.push(format!(
                "the model has no preprocessor_config.json, so each image is resized to \
                 {height}x{width} with no crop, and scaled to lie from -1 to 1"
            ));
        }
        Self::from_config(&config.unwrap_or_default(), model.transformer.family, patches)
            .context("cannot use the model's preprocessor config")
    }

    fn from_config(config: &Config, family: Family, patches: Patches) -> Result<Self> {
        refuse_unless(config, "do_center_crop", false.into())?;
        refuse_unless(config, "do_pad", false.into())?;
        let does = |step| anyhow::Ok(config.get(&[step])?.unwrap_or(true));
        let filter = match config.get::<u8>(&["resample"])? {
            None if family == Family::Vit => Filter::Bilinear,
            Some(1) => Filter::Lanczos,
            Some(2) => Filter::Bilinear,
            Some(3) | None => Filter::Bicubic,
            Some(other) => bail!("`resample` is {other}, which is not modelled; 1, 2 and 3 are"),
        };
        let by_channel = |key, unused| match config.get::<Value>(&[key])? {
            _ if !does("do_normalize")? => Ok([unused; 3]),
            Some(Value::Array(list)) if list.len() == 3 => {
                Ok(config.get(&[key])?.unwrap_or_default())
            }
            Some(Value::Array(_)) => {
                Ok(config.get(&[key])?.map_or([0.5; 3], |[all]: [f64; 1]| [all; 3]))
            }
            _ => anyhow::Ok([config.get(&[key])?.unwrap_or(0.5); 3]),
        };
        let deviation = by_channel("image_std", 1.0)?;
        ensure!(!deviation.contains(&0.0), "`image_std` holds 0");
        let scale = config.get(&["rescale_factor"])?.unwrap_or(1.0 / 255.0);
        Ok(Self {
            size: does("do_resize")?
                .then(|| Sides::read(config, "size", patches.image))
                .transpose()?,
            filter,
            scale: if does("do_rescale")? { scale } else { 1.0 },
            mean: by_channel("image_mean", 0.0)?,
            deviation,
        })
    }

    /// Returns `[1, 3, height, width]`.
    pub fn apply(&self, picture: &RgbImage) -> Tensor {
        let resized = self.size.map(|size| self.filter.resize(picture, size));
        let picture = resized.as_ref().unwrap_or(picture);
        let height = picture.height() as usize;
        Tensor::from_rows([1, 3, height, picture.width() as usize], |row, values| {
            let (channel, y) = (row / height, row % height);
            for (x, value) in values.iter_mut().enumerate() {
                let level = f64::from(picture.get_pixel(x as u32, y as u32)[channel]);
                *value =
                    ((level * self.scale - self.mean[channel]) / self.deviation[channel]) as f32;
            }
        })
    }
}

/// Resizes a picture, and scales its values to lie from -1 to 1, as GR00T's processors do.
pub fn normalised(picture: &RgbImage, size: [usize; 2]) -> Tensor {
    let (size, filter, scale) = (Some(size), Filter::Bicubic, 1.0 / 255.0);
    Preprocessor { size, filter, scale, mean: [0.5; 3], deviation: [0.5; 3] }.apply(picture)
}

/// Reads a PNG or a JPEG, turned upright and without its alpha, as transformers' `load_image` does.
pub fn read_picture(path: &Path) -> Result<RgbImage> {
    output::reading(path)?;
    let reader = ImageReader::open(path)?.with_guessed_format()?;
    let is_jpeg = reader.format() == Some(ImageFormat::Jpeg);
    let mut decoder = reader.into_decoder().context("it is not a readable PNG or JPEG file")?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    ensure!(!is_jpeg || !is_cut_jpeg(File::open(path)?), "it is truncated");
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture.into_rgb8())
}

/// The `image` crate paints the missing part of a JPEG grey, and has no setting against that.
fn is_cut_jpeg(file: File) -> bool {
    let any_size = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    let mut decoder = JpegDecoder::new_with_options(BufReader::new(file), any_size);
    // Unlike the strict mode, this one passes the small flaws that Pillow passes.
    decoder.set_incremental_mode(true);
    decoder.decode().is_err_and(|error| error.is_recoverable_eof())
}

/// Draws shaded discs of many sizes over each other, which gives the flat areas, edges and grain of
/// a photograph.
pub fn drawn([height, width]: [usize; 2], stream: Stream) -> RgbImage {
    const DISCS: u64 = 60;
    let draw = |disc: u64, property: u64| stream.uniform(8 * disc + property);
    RgbImage::from_fn(width as u32, height as u32, |x, y| {
        let (across, down) = (x as f32 / width as f32, y as f32 / height as f32);
        let covers = |&disc: &u64| {
            let (dx, dy) = (across - draw(disc, 0), down - draw(disc, 1));
            dx * dx + dy * dy < 0.2 / (disc * disc / 16 + disc) as f32
        };
        let top = (1..DISCS).rev().find(covers).unwrap_or(0);
        let grain = stream.uniform(8 * DISCS + u64::from(y) * width as u64 + u64::from(x));
        let light = 0.4 * draw(top, 2) + 0.2 * (1.0 - down) + 0.04 * grain;
        Rgb([3, 4, 5].map(|colour| (255.0 * (light + 0.36 * draw(top, colour))) as u8))
    })
}
