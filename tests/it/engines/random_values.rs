//! Seeded random values of each type. A digest cannot catch a lossy read, so the database judges.

use fastrand::Rng;

use super::assert_values_survive;
use crate::support::*;

each_engine!(random_values_come_back_equal);

const ROWS: usize = 150;

type Maker = fn(&mut Rng, Engine) -> String;

fn random_values_come_back_equal(engine: Engine) {
    let seed = std::env::var("EBBTIDE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("EBBTIDE_TEST_SEED={seed}");
    let mut random = Rng::with_seed(seed);
    let mut makers: Vec<(&str, Maker)> = vec![
        ("BIGINT", |r, _| (r.i64(..) >> r.u32(..64)).to_string()),
        ("DOUBLE PRECISION", double),
        (engine.pick("real", "FLOAT", "REAL"), single),
        ("DECIMAL(38,10)", |r, _| decimal(r, 28, 10)),
        ("DECIMAL(9,9)", |r, _| decimal(r, 0, 9)),
        ("DECIMAL(65,30)", |r, _| decimal(r, 35, 30)),
        ("TEXT", text),
        (engine.pick("bytea", "BLOB", "BLOB"), bytes),
        ("DATE", |r, _| format!("'{}'", day(r, 1..=9999))),
        ("TIME(6)", |r, _| format!("'{}'", clock(r))),
        (engine.pick("timestamp", "DATETIME(6)", "DATETIME"), |r, _| {
            format!("'{} {}'", day(r, 1..=9999), clock(r))
        }),
        (engine.pick("timestamptz", "TIMESTAMP(6) NULL", "TEXT"), |r, _| {
            format!("'{} {}'", day(r, 1971..=2037), clock(r))
        }),
    ];
    makers.extend::<Vec<(&str, Maker)>>(engine.pick(
        vec![("interval", |r, _| {
            format!("'{} mons {} days {} microseconds'", r.i16(..), r.i16(..), r.i32(..))
        })],
        vec![
            ("BIT(37)", |r, _| r.u64(..1 << 37).to_string()),
            ("VARCHAR(40) CHARSET cp1250", bytes),
            ("VARCHAR(40) CHARSET latin1", bytes),
        ],
        vec![("", |r, engine| [double, text, bytes][r.usize(..3)](r, engine))],
    ));
    let mut column = |(kind, make): (_, Maker)| {
        (kind, (0..ROWS).map(|_| make(&mut random, engine)).collect::<Vec<_>>())
    };
    let types: Vec<_> = makers.into_iter().map(&mut column).collect();
    assert_values_survive(&Sandbox::new(engine), &types);
}

fn double(random: &mut Rng, _: Engine) -> String {
    let number = f64::from_bits(random.u64(..));
    format!("{:e}", if number.is_finite() { number } else { 0.0 })
}

fn single(random: &mut Rng, _: Engine) -> String {
    let number = f32::from_bits(random.u32(..));
    format!("{:e}", if number.is_finite() { f64::from(number) } else { 0.0 })
}

fn decimal(random: &mut Rng, whole: usize, scale: usize) -> String {
    let sign = if random.bool() { "-" } else { "" };
    let mut digits =
        |most| (0..random.usize(..=most)).map(|_| random.digit(10)).collect::<String>();
    format!("{sign}0{}.{}0", digits(whole), digits(scale - 1))
}

fn text(random: &mut Rng, engine: Engine) -> String {
    let lowest = engine.pick('\u{1}', '\0', '\0');
    let mut letter =
        |_| if random.bool() { random.char(lowest..'\u{80}') } else { random.char('\u{80}'..) };
    let hex = hex::encode((0..12).map(&mut letter).collect::<String>());
    engine.pick(
        format!(r"convert_from('\x{hex}', 'UTF8')"),
        format!("_utf8mb4 X'{hex}'"),
        format!("CAST(X'{hex}' AS TEXT)"),
    )
}

fn bytes(random: &mut Rng, engine: Engine) -> String {
    let hex = hex::encode((0..random.usize(..20)).map(|_| random.u8(..)).collect::<Vec<_>>());
    if engine == Engine::Postgres { format!(r"'\x{hex}'") } else { format!("X'{hex}'") }
}

fn day(random: &mut Rng, years: std::ops::RangeInclusive<u32>) -> String {
    format!("{:04}-{:02}-{:02}", random.u32(years), random.u32(1..=12), random.u32(1..=28))
}

fn clock(random: &mut Rng) -> String {
    let (hour, minute, second) = (random.u32(..24), random.u32(..60), random.u32(..60));
    format!("{hour:02}:{minute:02}:{second:02}.{:06}", random.u32(..1_000_000))
}
