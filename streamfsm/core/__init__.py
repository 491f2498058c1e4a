"""What requests and streams share."""
