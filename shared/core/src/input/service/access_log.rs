//! Where a Service's access logs go.

use super::annotations as a;
use super::reader::Reader;

/// The bucket and the prefix, if access logs are on.
pub(super) fn access_log<'a>(reader: &mut Reader<'a>) -> Option<(&'a str, &'a str)> {
    if !reader.has(&a::LOG_ENABLED) {
        reader.needless(
            &[&a::LOG_BUCKET, &a::LOG_PREFIX, &a::LOG_INTERVAL],
            "access-log-enabled is true",
        );
    }
    reader.flag(&a::LOG_ENABLED).filter(|&enabled| enabled)?;
    if !reader.has(&a::LOG_BUCKET) {
        let text = "true needs a bucket; set access-log-s3-bucket-name";
        reader.refuse(&a::LOG_ENABLED, text);
    }
    let is_bucket = |text: &str| {
        let is_allowed = |b: u8| b.is_ascii_alphanumeric() || b".-_".contains(&b);
        (3..=255).contains(&text.len()) && text.bytes().all(is_allowed)
    };
    let prefix = reader.valid_text(&a::LOG_PREFIX, |text| {
        text.len() <= 1024 && !text.contains(char::is_control)
    });
    let bucket = reader.valid_text(&a::LOG_BUCKET, is_bucket)?;
    Some((bucket, prefix.unwrap_or_default()))
}
