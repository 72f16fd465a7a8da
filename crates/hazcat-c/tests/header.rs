//! The committed C header is the one that the source gives.

use std::{env, fs, path::Path};

#[test]
fn the_header_is_up_to_date() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs"));
    let (path, mut generated) = (folder.join("include/hazcat/hazcat.h"), Vec::new());
    builder.generate().unwrap().write(&mut generated);
    if env::var_os("HAZCAT_UPDATE_HEADER").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    let is_same = fs::read(path).unwrap() == generated;
    assert!(is_same, "run `HAZCAT_UPDATE_HEADER=1 cargo test -p hazcat-c`, and commit the header");
}
