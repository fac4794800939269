//! The public API where no executor is needed: codecs, refusals at the start, and compile errors.

mod codecs;
mod layers;
mod refusals;

#[test]
fn a_wrong_signature_gets_an_error_that_says_what_to_write() {
    trybuild::TestCases::new().compile_fail("tests/api/wrong/*.rs");
}
