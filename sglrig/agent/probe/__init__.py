"""Reports facts about the host. It changes nothing and judges nothing."""
