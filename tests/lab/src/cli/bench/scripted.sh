#!/bin/bash
# User data that takes a berth with no agent, knowing every answer in advance. The benchmark puts these before it:
# VOLUME, INTERFACE, ADDRESS, REGION, POLL (the seconds between two looks, or 0), and what the last holder had: ETCD (its
# command line) and CERTIFICATES (an archive). With the ENI's ATTACHMENT, it gives the berth up instead.
set -euo pipefail

metadata=$AWS_EC2_METADATA_SERVICE_ENDPOINT/latest
token=$(curl -fsS -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 600' "$metadata/api/token")
ask() { curl -fsS -H "X-aws-ec2-metadata-token: $token" "$metadata/meta-data/$1"; }
credentials=$(ask "iam/security-credentials/$(ask iam/security-credentials/)")
credential() { grep -oP "\"$1\" *: *\"\K[^\"]+" <<<"$credentials"; }
signing=(--aws-sigv4 "aws:amz:$REGION:ec2" --user "$(credential AccessKeyId):$(credential SecretAccessKey)"
    -H "X-Amz-Security-Token: $(credential Token)")
instance=$(ask instance-id)
ec2() { curl -fs -o /dev/null "${signing[@]}" -d "Version=2016-11-15&$1" "$AWS_ENDPOINT_URL"; }

if [[ -v ATTACHMENT ]]; then
    pid=$(pidof etcd)
    date -u +%FT%T.%NZ
    kill -KILL "$pid"
    until umount /var/lib/berth/volume 2>/dev/null; do sleep 0.005; done
    ec2 "Action=DetachNetworkInterface&AttachmentId=$ATTACHMENT" &
    ec2 "Action=DetachVolume&VolumeId=$VOLUME&InstanceId=$instance"
    wait $!
    exit
fi

device=/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_${VOLUME/-/}
read -r _ _ gateway _ primary _ < <(ip route show default)
find_link() { link=$(grep -oP '^ *\K\w+(?=:)' /proc/net/dev | grep -vx -e lo -e "$primary"); }
wait_until() {
    sleep "$POLL"
    until "$@"; do sleep "${POLL/#0/0.005}"; done
}
base64 -d <<<"$CERTIFICATES" | tar -xzC /
install -d -o berth-etcd /run/berth-etcd /var/lib/berth/volume

echo 'the script has passed: start'
sleep "$POLL"
echo 'the script has passed: claim'
until ec2 "Action=AttachVolume&VolumeId=$VOLUME&Device=/dev/sdf&InstanceId=$instance"; do sleep "${POLL/#0/0.005}"; done
wait_until test -e "$device"
echo 'the script has passed: attach'
ec2 "Action=AttachNetworkInterface&NetworkInterfaceId=$INTERFACE&DeviceIndex=1&InstanceId=$instance" &
mount -o nodev,nosuid,noatime "$device" /var/lib/berth/volume
echo 'the script has passed: mount'
wait $!
wait_until find_link
# kube-aws looks for the attachment and for the link in loops of their own.
sleep "$POLL"
ip -batch - <<END
link set $link up
address add $ADDRESS/32 dev $link
route add default via $gateway dev $link onlink src $ADDRESS table 100
rule add from $ADDRESS lookup 100
rule add from 0.0.0.0/32 ipproto tcp dport 2380 lookup 100
END
echo 'the script has passed: address'
eval "exec setpriv --reuid berth-etcd --regid berth-etcd --clear-groups $ETCD"
