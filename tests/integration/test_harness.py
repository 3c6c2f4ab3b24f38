"""Each test's stack has the same names as the last one's, so nothing may outlast a reset."""

from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from botocore.exceptions import ClientError

from harness.process import wait_for
from rig.host import REGION


def test_a_poll_from_before_a_reset_takes_no_message_after_it(aws):
    """A relay that has ended leaves such a poll behind."""
    sqs = aws.site.client("sqs")
    relay = boto3.client("sqs", region_name=REGION, endpoint_url=aws.site.stack_url)
    url = sqs.create_queue(QueueName="status")["QueueUrl"]
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(relay.receive_message, QueueUrl=url, WaitTimeSeconds=20)
        wait_for("the poll", lambda: aws.calls)
        aws.reset(aws.logs)
        sqs.create_queue(QueueName="status")
        sqs.send_message(QueueUrl=url, MessageBody="result")
        with pytest.raises(ClientError, match="does not exist"):
            poll.result()
    assert [m["Body"] for m in sqs.receive_message(QueueUrl=url)["Messages"]] == ["result"]
