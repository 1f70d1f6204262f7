fn main() {
    musterd::sandbox::enter_if_helper();
}
