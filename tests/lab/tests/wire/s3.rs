use std::time::Duration;

use berth_cloud::Caller;
use berth_lab::wire;

use crate::{Answer, Client, request};

const HELLO_CRC32: &str = "NhCmhg==";

fn with_hello() -> (Client, String) {
    let mut client = Client::new();
    let put =
        client.send("s3", "PUT /bucket/a%20b+c?x-id=PutObject", &[("x-amz-checksum-crc32", HELLO_CRC32)], "hello");
    (client, put.header("etag").expect("an ETag").into())
}

#[test]
fn conditions_travel_in_headers() {
    let (mut client, etag) = with_hello();
    for (method, header, status) in [
        ("PUT", ("if-none-match", "*"), 412),
        ("PUT", ("if-none-match", &etag), 501),
        ("PUT", ("if-match", "\"other\""), 412),
        ("PUT", ("x-amz-write-offset-bytes", "0"), 501),
        ("GET", ("if-none-match", &etag), 304),
        ("GET", ("if-match", "\"other\""), 412),
        ("DELETE", ("if-match", &etag), 204),
        ("PUT", ("if-match", &etag), 404),
    ] {
        let answer = client.send("s3", &format!("{method} /bucket/a%20b%2Bc"), &[header], "");
        assert_eq!(answer.status(), status, "{method} {header:?}");
    }
}

#[test]
fn a_read_tells_the_time_and_a_head_has_a_length_but_no_body() {
    let (mut client, _) = with_hello();
    client.cloud.run_for(Duration::from_secs(61));
    let head = client.send("s3", "HEAD /bucket/a%20b+c", &[("x-amz-checksum-mode", "ENABLED")], "");
    assert_eq!(
        ["date", "last-modified", "content-length", "x-amz-checksum-crc32"].map(|name| head.header(name).unwrap()),
        ["Fri, 15 Jan 2027 08:01:01 GMT", "Fri, 15 Jan 2027 08:00:00 GMT", "5", HELLO_CRC32]
    );
    let missing = client.send("s3", "HEAD /bucket/missing", &[], "");
    assert_eq!((head.body(), missing.status(), missing.body()), ("", 404, ""));
}

#[test]
fn ranges_are_cut_to_the_object() {
    let (mut client, _) = with_hello();
    let mut get = |range| client.send("s3", "GET /bucket/a%20b+c", &[("range", range)], "");
    for (range, body) in
        [("bytes=1-2", "el"), ("bytes=3-99", "lo"), ("bytes=4-", "o"), ("bytes=-2", "lo"), ("x", "hello")]
    {
        assert_eq!(get(range).body(), body, "{range}");
    }
    assert_eq!(get("bytes=5-").error(), (416, "InvalidRange"));
}

#[test]
fn a_chunked_body_is_stored_only_if_it_is_whole_and_matches_its_trailer() {
    let mut client = Client::new();
    let headers = [
        ("x-amz-content-sha256", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"),
        ("x-amz-decoded-content-length", "5"),
        ("x-amz-trailer", "x-amz-checksum-crc32"),
    ];
    let chunks = "3;chunk-signature=ab\r\nhel\r\n2\r\nlo\r\n0\r\n";
    let whole = format!("{chunks}x-amz-checksum-crc32:{HELLO_CRC32}\r\nx-amz-trailer-signature:cd\r\n\r\n");
    let mut put = |body: &str| client.send("s3", "PUT /bucket/key", &headers, body);
    assert_eq!(put(&whole).status(), 200);
    assert_eq!(put(&whole.replace("hel", "HEL")).error(), (400, "BadDigest"));
    assert_eq!(put(chunks).error(), (400, "MalformedTrailerError"));
    for length in 0..chunks.len() {
        assert_eq!(put(&whole[..length]).error(), (400, "IncompleteBody"));
    }
    assert_eq!(&*client.cloud.get_object("bucket", "key").unwrap().body, b"hello");
}

#[test]
fn a_wrong_digest_is_refused() {
    let mut client = Client::new();
    for name in ["content-md5", "x-amz-checksum-sha256"] {
        assert_eq!(client.send("s3", "PUT /bucket/key", &[(name, "AAAA")], "hello").error(), (400, "BadDigest"));
    }
}

#[test]
fn a_listing_encodes_keys_on_request() {
    let (mut client, _) = with_hello();
    assert_eq!(client.send("s3", "GET /bucket?list-type=2", &[], "").all("Key"), ["a b+c"]);
    assert_eq!(client.send("s3", "GET /bucket/?list-type=2&encoding-type=url", &[], "").all("Key"), ["a%20b%2Bc"]);
}

#[test]
fn a_multipart_upload_becomes_one_object() {
    let mut client = Client::new();
    let upload = client.send("s3", "POST /bucket/key?uploads", &[], "");
    let path = format!("/bucket/key?uploadId={}", upload.first("UploadId"));
    let part = client.send("s3", &format!("PUT {path}&partNumber=1"), &[], "hello");
    let parts = format!("<C><Part><ETag>{}</ETag><PartNumber>1</PartNumber></Part></C>", part.header("etag").unwrap());
    assert!(client.send("s3", &format!("POST {path}"), &[], &parts).first("ETag").ends_with("-1&quot;"));
    assert_eq!(client.send("s3", "GET /bucket/key", &[], "").body(), "hello");
}

#[test]
fn only_an_unexpired_presigned_put_without_a_content_type_needs_no_credentials() {
    let mut cloud = Client::new().cloud;
    let url = cloud.presign_put("bucket", "arn:stack/Ready 0", Duration::from_secs(60)).unwrap();
    let mut send = |line: String, headers: &[(&str, &str)]| {
        cloud.run_for(Duration::from_secs(15));
        Answer(wire::api(&mut cloud, &Caller::Operator, &request(&line, headers, "{}")).response.unwrap())
    };
    assert_eq!(send(format!("GET {url}"), &[]).error(), (403, "AccessDenied"));
    assert_eq!(
        send(format!("PUT {url}"), &[("content-type", "application/json")]).error(),
        (403, "SignatureDoesNotMatch")
    );
    assert_eq!(send(format!("PUT {}", url.replace("Ready", "Other")), &[]).error(), (403, "SignatureDoesNotMatch"));
    assert_eq!(send(format!("PUT {url}"), &[]).status(), 200);
    assert_eq!(send(format!("PUT {url}"), &[]).error(), (403, "AccessDenied"));
}

#[test]
fn a_bucket_of_another_region_redirects() {
    let mut client = Client::new();
    let region =
        "<CreateBucketConfiguration><LocationConstraint>us-west-2</LocationConstraint></CreateBucketConfiguration>";
    assert_eq!(client.send("s3", "PUT /spare", &[], region).status(), 200);
    assert!(client.send("s3", "GET /spare?location", &[], "").body().contains("us-west-2"));
    assert_eq!(client.send("s3", "PUT /spare/key", &[], "hello").status(), 301);
}
