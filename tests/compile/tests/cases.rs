#[test]
fn each_misuse_gives_one_error_and_the_rest_compiles() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("fail/*.rs");
    cases.pass("pass/*.rs");
}
