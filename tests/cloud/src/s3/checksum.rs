//! S3 User Guide, "Checking object integrity in Amazon S3".

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use crc_fast::CrcAlgorithm;
use sha2::Digest;

use crate::names::spelled;

spelled! {
    ChecksumAlgorithm {
        Crc32 = "CRC32",
        Crc32c = "CRC32C",
        Crc64Nvme = "CRC64NVME",
        Sha256 = "SHA256",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checksum {
    pub algorithm: ChecksumAlgorithm,
    /// In base64. One that was made from the parts' checksums ends in a hyphen and their number.
    pub value: String,
}

impl ChecksumAlgorithm {
    pub fn digest(self, data: &[u8]) -> Vec<u8> {
        let crc = |algorithm, bytes: usize| crc_fast::checksum(algorithm, data).to_be_bytes()[8 - bytes..].to_vec();
        match self {
            Self::Crc32 => crc(CrcAlgorithm::Crc32IsoHdlc, 4),
            Self::Crc32c => crc(CrcAlgorithm::Crc32Iscsi, 4),
            Self::Crc64Nvme => crc(CrcAlgorithm::Crc64Nvme, 8),
            Self::Sha256 => sha2::Sha256::digest(data).to_vec(),
        }
    }

    pub fn checksum(self, data: &[u8]) -> Checksum {
        Checksum { algorithm: self, value: STANDARD.encode(self.digest(data)) }
    }

    /// The checksum of a multipart object, which is that of its parts' checksums.
    pub(super) fn composite<'a>(self, parts: impl ExactSizeIterator<Item = &'a [u8]>) -> Checksum {
        let count = parts.len();
        let digests: Vec<u8> = parts.flat_map(|part| self.digest(part)).collect();
        Checksum { algorithm: self, value: format!("{}-{count}", self.checksum(&digests).value) }
    }
}

/// The value of a `Content-MD5` header.
pub fn content_md5(data: &[u8]) -> String {
    STANDARD.encode(md5::Md5::digest(data))
}
