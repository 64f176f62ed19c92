package certwatcher

// New reads no file, since the host has the certificates.
func New(_, _ string) (*CertWatcher, error) { return &CertWatcher{}, nil }
