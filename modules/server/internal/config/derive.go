package config

import (
	"cmp"
	"log/slog"
	"math"
	"net"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/logging"
	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// derive fills in the fields that depend on more than one setting.
func (l *loader) derive() {
	l.DataDir = cmp.Or(l.DataDir, l.Name+".rung")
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
		l.AdvertiseClientURLs = l.ListenClientURLs
		if wildcard, found := l.ListenClientURLs.find(isWildcard); found {
			l.fail("--listen-client-urls has %s, which clients cannot dial; set --advertise-client-urls to this member's address", wildcard)
		}
	}
	if len(l.AdvertisePeerURLs) == 0 {
		l.AdvertisePeerURLs = slices.Clone(l.ListenPeerURLs)
		if i := indexOfMember(l.InitialCluster, l.Name); i >= 0 {
			l.AdvertisePeerURLs = l.InitialCluster[i].PeerURLs
		} else {
			// Good enough for one member, and unused after the first start.
			for i, u := range l.AdvertisePeerURLs {
				if isWildcard(u) {
					l.AdvertisePeerURLs[i].Host = net.JoinHostPort("localhost", u.Port())
				}
			}
		}
	}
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
	if l.debug {
		l.Log.Level = slog.LevelDebug
	}
}
