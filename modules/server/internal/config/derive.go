package config

import (
	"log/slog"
	"math"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/logging"
	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// derive fills in the fields that depend on more than one setting.
func (l *loader) derive() {
	l.chooseDataDir()
	if l.QuotaBytes < 0 {
		l.QuotaBytes = math.MaxInt64
	}
	if !l.leaseCheckpoints {
		l.LeaseCheckpointInterval = 0
	}
	if !l.compactHashCheck {
		l.CorruptionCheck.CompactionInterval = 0
	}
	l.ExtensiveMetrics = l.metrics == "extensive"

	client, peer := &l.ClientTLS, &l.PeerTLS
	client.AutoValidity = time.Duration(l.certValidityYears) * tlsconfig.Year
	peer.AutoValidity, peer.CipherSuites = client.AutoValidity, client.CipherSuites
	peer.MinVersion, peer.MaxVersion = client.MinVersion, client.MaxVersion

	l.deriveAddresses()
	l.deriveCompaction()
	l.deriveLog()
}

func (l *loader) deriveAddresses() {
	if len(l.AdvertiseClientURLs) == 0 {
		l.AdvertiseClientURLs = l.ListenClientURLs.onLocalhost()
		if wildcard, found := l.ListenClientURLs.find(isWildcard); found {
			l.warn("--listen-client-urls has %s, so localhost is advertised; set --advertise-client-urls to this member's address", wildcard)
		}
	}
	if len(l.AdvertisePeerURLs) == 0 {
		l.AdvertisePeerURLs = l.ListenPeerURLs.onLocalhost() // good enough for one member, and unused after the first start
		if i := indexOfMember(l.InitialCluster, l.Name); i >= 0 {
			l.AdvertisePeerURLs = l.InitialCluster[i].PeerURLs
		}
	}
	l.validateDiscovery()
	if len(l.InitialCluster) == 0 {
		l.InitialCluster = []Member{{Name: l.Name, PeerURLs: l.AdvertisePeerURLs}}
	}
}

func (l *loader) deriveCompaction() {
	if l.compactionMode == "periodic" {
		var err error
		if l.AutoCompaction.Period, err = parseTime(l.compactionRetention, time.Hour); err != nil {
			l.fail("--auto-compaction-retention: %w", err)
		}
		return
	}
	revisions, err := parseInteger(l.compactionRetention)
	if length, notTime := time.ParseDuration(l.compactionRetention); err != nil && notTime == nil {
		revisions, err = int64(length), nil
		l.warn("--auto-compaction-retention=%s keeps %d revisions, as in etcd; for a time, set --auto-compaction-mode=periodic", l.compactionRetention, revisions)
	}
	if err != nil || revisions < 0 {
		l.fail("--auto-compaction-retention: %q is not a number of revisions; for a time, set --auto-compaction-mode=periodic", l.compactionRetention)
	}
	l.AutoCompaction.Revisions = revisions
}

func (l *loader) deriveLog() {
	l.Log.Format = logging.Format(l.logFormat)
	if l.logger == "capnslog" {
		l.Log.Format = logging.Capnslog
		if !l.has(release.CapnslogLogger) {
			l.fail("--logger=capnslog was removed in release 3.5; use --logger=zap, with --log-format=console for plain text")
		}
	}
	if level, ok := l.Log.PackageLevels["*"]; ok {
		l.Log.Level = level
		delete(l.Log.PackageLevels, "*")
	}
	if l.rotateLogs {
		l.Log.Rotation = &l.logRotation
	}
	if l.debug {
		l.Log.Level = slog.LevelDebug
	}
}
