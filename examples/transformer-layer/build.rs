fn main() {
    warptally_build::embed("../../kernels-rs").unwrap_or_else(|error| panic!("{error}"));
}
