// Writes the files of this folder with C++ ROOT, and records in values.json what ROOT reads back from them.
// Run it here, compiled:  root -l -b -q samples.C+
#include <ROOT/RNTupleModel.hxx>
#include <ROOT/RNTupleWriteOptions.hxx>
#include <ROOT/RNTupleWriter.hxx>
#include <ROOT/RVec.hxx>
#include <ROOT/TIOFeatures.hxx>
#include <TFile.h>
#include <TLeaf.h>
#include <TRandom3.h>
#include <TTree.h>

#include <array>
#include <fstream>
#include <iomanip>
#include <map>
#include <optional>
#include <vector>

const int kEvents = 12;
TRandom3 random3(7);
double draw() { return random3.Uniform(-3, 3); }

struct Packed {
   Double32_t plain;
   Double32_t ranged;    //[-5,5,20]
   Double32_t full;      //[-4,4]
   Double32_t angle;     //[-pi,pi,14] the azimuth
   Double32_t turn;      //[-2pi,2*pi,16]
   Double32_t shortened; //[0,0,10]
   Double32_t wide;      //[0,0,20]
   Double32_t remark;    // in [GeV]
   Float16_t half;
   Float16_t halfRanged;    //[-twopi,pi/2,12]
   Float16_t halfShortened; //[0,0,8]
   Float16_t halfWide;      //[0,0,16]
   Double32_t fixed[3];     //[-5,5,12]
   Float16_t halfFixed[2];
   Int_t n = 0;
   Double32_t *counted = new Double32_t[4];    //[n][-5,5,16]
   Double32_t *countedPlain = new Double32_t[4]; //[n]
   Float16_t *halfCounted = new Float16_t[4];  //[n]
   std::vector<Double32_t> listed;
   std::vector<Double32_t> listedRanged; //[-5,5,16]
   std::vector<Float16_t> halfListed;
   std::vector<Float16_t> halfListedRanged; //[-5,5,16]
};

struct Direction {
   Double32_t phi; //[-pi,pi,12]
};

struct Track : Direction {
   Double32_t eta; //[-5,5,18]
   Double32_t plain;
   Float16_t half;
   Float16_t shortened; //[0,0,9]
};

struct Momenta {
   ROOT::RVec<float> pt, eta, phi;
};

struct TaggedMomenta : Momenta {
   ROOT::RVec<float> btag;
};

struct Record {
   Direction axis;
   std::vector<Track> tracks;
};

#ifdef __ROOTCLING__
#pragma link C++ class Packed+;
#pragma link C++ class Direction+;
#pragma link C++ class Track+;
#pragma link C++ class std::vector<Track>+;
#pragma link C++ class Momenta+;
#pragma link C++ class TaggedMomenta+;
#pragma link C++ class Record+;
#pragma link C++ class std::vector<Double32_t>+;
#pragma link C++ class std::vector<Float16_t>+;
#endif

// For each "file:branch", the values of each entry.
std::map<std::string, std::vector<std::vector<double>>> values;

template <typename Number>
void note(const std::string &key, const Number *first, size_t count = 1)
{
   values[key].emplace_back(first, first + count);
}

template <typename Number>
void note(const std::string &key, const std::vector<Number> &list)
{
   values[key].emplace_back(list.begin(), list.end());
}

void packedLeaves()
{
   const std::map<std::string, std::string> types = {
      {"plain", "/d"}, {"ranged", "/d[-5,5,20]"}, {"full", "/d[-4,4]"}, {"angle", "/d[-pi,pi,14]"},
      {"turn", "/d[-2pi,twopi,16]"}, {"quarter", "/d[-pi,2*pi]"}, {"shortened", "/d[0,0,10]"}, {"wide", "/d[0,0,20]"},
      {"zeros", "/d[0,0]"}, {"raised", "/d[2,1,20]"}, {"fixed", "[3]/d[-5,5,12]"}, {"fixedPlain", "[3]/d"},
      {"counted", "[n]/d[-5,5,16]"}, {"countedPlain", "[n]/d"}, {"countedShortened", "[n]/d[0,0,7]"},
      {"half", "/f"}, {"halfRanged", "/f[-5,5,12]"}, {"halfFull", "/f[-5.5,1e1]"}, {"halfShortened", "/f[0,0,8]"},
      {"halfWide", "/f[0,0,16]"}, {"halfFixed", "[2]/f"}, {"halfFixedRanged", "[2]/f[-4,4,10]"},
      {"halfCounted", "[n]/f"}, {"halfCountedRanged", "[n]/f[-pi,pi,11]"}};
   {
      TFile file("packed_leaves.root", "recreate");
      TTree tree("Events", "");
      Int_t n;
      Double32_t doubles[4];
      Float16_t floats[4];
      tree.Branch("n", &n, "n/I");
      for (auto &[name, type] : types) {
         void *address = name.rfind("half", 0) == 0 ? (void *)floats : (void *)doubles;
         tree.Branch(name.c_str(), address, (name + type).c_str());
      }
      // Shapes that are neither a number nor a list of numbers.
      Double32_t zeros[8] = {};
      tree.Branch("grid", zeros, "grid[2][2]/d[-5,5,12]");
      tree.Branch("countedGrid", zeros, "countedGrid[n][2]/d[-5,5,12]");
      tree.Branch("pair", zeros, "first/d[-5,5,12]:second/d[-5,5,12]");
      tree.SetAutoFlush(5);
      for (int entry = 0; entry < kEvents; ++entry) {
         n = (entry + 2) % 4;
         for (int i = 0; i < 4; ++i)
            floats[i] = doubles[i] = draw();
         tree.Fill();
      }
      file.Write();
   }
   TFile file("packed_leaves.root");
   auto tree = file.Get<TTree>("Events");
   for (int entry = 0; entry < kEvents; ++entry) {
      tree->GetEntry(entry);
      for (auto &[name, type] : types) {
         auto leaf = tree->GetLeaf(name.c_str());
         std::vector<double> read;
         for (int i = 0; i < leaf->GetLen(); ++i)
            read.push_back(leaf->GetValue(i));
         note("packed_leaves.root:" + name, read);
      }
   }
}

void packedMembers()
{
   auto packed = new Packed;
   auto record = new Record;
   auto tracks = new std::vector<Track>;
   auto doubles = new std::vector<Double32_t>;
   auto floats = new std::vector<Float16_t>;
   {
      TFile file("packed_members.root", "recreate");
      TTree tree("Events", "");
      tree.Branch("object", &packed);
      tree.Branch("record.", &record);
      tree.Branch("tracks", &tracks);
      tree.Branch("doubles", "vector<Double32_t>", &doubles);
      tree.Branch("floats", "vector<Float16_t>", &floats);
      for (int entry = 0; entry < kEvents; ++entry) {
         auto &p = *packed;
         for (auto member : {&p.plain, &p.ranged, &p.full, &p.angle, &p.turn, &p.shortened, &p.wide, &p.remark,
                             p.fixed, p.fixed + 1, p.fixed + 2, &record->axis.phi})
            *member = draw();
         for (auto member : {&p.half, &p.halfRanged, &p.halfShortened, &p.halfWide, p.halfFixed, p.halfFixed + 1})
            *member = draw();
         p.n = (entry + 2) % 4;
         doubles->clear();
         floats->clear();
         tracks->clear();
         for (int i = 0; i < p.n; ++i) {
            p.halfCounted[i] = p.countedPlain[i] = p.counted[i] = draw();
            doubles->push_back(draw());
            floats->push_back(draw());
            tracks->push_back({{draw()}, draw(), draw(), float(draw()), float(draw())});
         }
         p.listed = p.listedRanged = *doubles;
         p.halfListed = p.halfListedRanged = *floats;
         record->tracks = *tracks;
         tree.Fill();
      }
      file.Write();
   }
   TFile file("packed_members.root");
   auto tree = file.Get<TTree>("Events");
   tree->SetBranchAddress("object", &packed);
   tree->SetBranchAddress("record.", &record);
   tree->SetBranchAddress("tracks", &tracks);
   tree->SetBranchAddress("doubles", (void *)&doubles);
   tree->SetBranchAddress("floats", (void *)&floats);
   const std::string prefix = "packed_members.root:";
   for (int entry = 0; entry < kEvents; ++entry) {
      tree->GetEntry(entry);
#define NOTE(member, ...) note(prefix + "object." #member, __VA_ARGS__)
#define SCALAR(member) NOTE(member, &packed->member)
#define COUNTED(member, count) NOTE(member, packed->member, count)
#define LISTED(member) NOTE(member, packed->member)
      SCALAR(plain); SCALAR(ranged); SCALAR(full); SCALAR(angle); SCALAR(turn); SCALAR(shortened); SCALAR(wide);
      SCALAR(remark); SCALAR(half); SCALAR(halfRanged); SCALAR(halfShortened); SCALAR(halfWide);
      COUNTED(fixed, 3); COUNTED(halfFixed, 2);
      COUNTED(counted, packed->n); COUNTED(countedPlain, packed->n); COUNTED(halfCounted, packed->n);
      LISTED(listed); LISTED(listedRanged); LISTED(halfListed); LISTED(halfListedRanged);
      note(prefix + "doubles", *doubles);
      note(prefix + "floats", *floats);
      note(prefix + "record.axis.phi", &record->axis.phi);
      for (auto &[name, list] : std::map<std::string, std::vector<Track>>{{"tracks", *tracks}, {"record.tracks", record->tracks}}) {
         std::map<std::string, std::vector<double>> members = {{"phi", {}}, {"eta", {}}, {"plain", {}}, {"half", {}}, {"shortened", {}}};
         for (auto &track : list) {
            members["phi"].push_back(track.phi);
            members["eta"].push_back(track.eta);
            members["plain"].push_back(track.plain);
            members["half"].push_back(track.half);
            members["shortened"].push_back(track.shortened);
         }
         for (auto &[member, read] : members)
            note(prefix + name + "." + member, read);
      }
   }
}

// Split objects whose members have the same names. The top-level branch "eta" has the name of a member too.
void sharedNames()
{
   TFile file("shared_names.root", "recreate");
   TTree tree("Events", "");
   TaggedMomenta offline, dotted;
   Momenta online;
   float eta, twice, first, second;
   tree.Branch("off", &offline);
   tree.Branch("eta", &eta, "eta/F");
   tree.Branch("hlt", &online);
   tree.Branch("dotted.", &dotted);
   tree.Branch("same", &twice, "same/F");
   tree.Branch("same", &twice, "same/F");
   tree.Branch("different", &first, "different/F");
   tree.Branch("different", &second, "different/F");
   for (int entry = 0; entry < kEvents; ++entry) {
      std::map<std::string, ROOT::RVec<float> *> lists = {
         {"off.pt", &offline.pt}, {"off.eta", &offline.eta}, {"off.phi", &offline.phi}, {"off.btag", &offline.btag},
         {"hlt.pt", &online.pt}, {"hlt.eta", &online.eta}, {"hlt.phi", &online.phi}, {"dotted.pt", &dotted.pt}};
      for (auto &[name, list] : lists) {
         float shift = name.find(".pt") == std::string::npos ? 0 : 50;
         *list = {float(shift + draw()), float(shift + draw())};
         note("shared_names.root:" + name, list->data(), 2);
      }
      eta = draw(), twice = draw(), first = draw(), second = draw();
      note("shared_names.root:eta", &eta);
      note("shared_names.root:same", &twice);
      tree.Fill();
   }
   file.Write();
}

// Baskets without a table of offsets, and a tree whose last baskets are stored inside it, as after a crash.
void unusualBaskets(const std::string &name, bool withoutOffsets)
{
   TFile file(name.c_str(), "recreate");
   TTree tree("Events", "");
   if (withoutOffsets) {
      ROOT::TIOFeatures features;
      features.Set(ROOT::Experimental::EIOFeatures::kGenerateOffsetMap);
      tree.SetIOFeatures(features);
   }
   Int_t n;
   float counted[4];
   std::vector<int> listed;
   std::vector<bool> flags;
   tree.Branch("n", &n, "n/I");
   tree.Branch("counted", counted, "counted[n]/F");
   tree.Branch("listed", &listed);
   tree.Branch("flags", &flags);
   for (int entry = 0; entry < kEvents; ++entry) {
      n = (entry + 2) % 4;
      listed.clear();
      flags.clear();
      for (int i = 0; i < n; ++i) {
         counted[i] = draw();
         listed.push_back(100 * draw());
         flags.push_back(draw() > 0);
      }
      note(name + ":n", &n);
      note(name + ":counted", counted, n);
      note(name + ":listed", listed);
      note(name + ":flags", flags);
      tree.Fill();
      if (entry == 6)
         tree.FlushBaskets();
   }
   if (withoutOffsets)
      file.Write();
   else
      file.WriteTObject(&tree);
}

// Many small pages with checksums, in several clusters, and fields that were added part of the way through.
void ntuple()
{
   const int events = 150, added = 70;
   auto model = ROOT::RNTupleModel::Create();
   auto number = model->MakeField<std::int64_t>("number");
   auto flag = model->MakeField<bool>("flag");
   auto listed = model->MakeField<std::vector<float>>("listed");
   auto fixed = model->MakeField<std::array<std::int16_t, 2>>("fixed");
   auto maybe = model->MakeField<std::optional<float>>("maybe");
   auto direction = model->MakeField<std::vector<Direction>>("direction");
   model->MakeField<std::string>("text");
   auto truncated = std::make_unique<ROOT::RField<float>>("truncated");
   truncated->SetTruncated(20);
   model->AddField(std::move(truncated));
   auto quantized = std::make_unique<ROOT::RField<float>>("quantized");
   quantized->SetQuantized(11, {-1024., 1023.});
   model->AddField(std::move(quantized));
   model->AddProjectedField(std::make_unique<ROOT::RField<ROOT::RNTupleCardinality<std::uint32_t>>>("count"),
                            [](const std::string &) { return "listed"; });
   model->AddProjectedField(std::make_unique<ROOT::RField<std::vector<float>>>("alias"),
                            [](const std::string &name) { return name == "alias" ? "listed" : "listed._0"; });
   auto truncatedValue = model->GetDefaultEntry().GetPtr<float>("truncated");
   auto quantizedValue = model->GetDefaultEntry().GetPtr<float>("quantized");
   ROOT::RNTupleWriteOptions options;
   options.SetInitialUnzippedPageSize(64);
   options.SetMaxUnzippedPageSize(320);
   auto writer = ROOT::RNTupleWriter::Recreate(std::move(model), "Events", "ntuple.root", options);
   auto late = std::make_shared<float>(0);
   auto lateList = std::make_shared<std::vector<int>>();
   const std::string prefix = "ntuple.root:";
   for (int entry = 0; entry < events; ++entry) {
      if (entry == added) {
         auto updater = writer->CreateModelUpdater();
         updater->BeginUpdate();
         late = updater->MakeField<float>("late");
         lateList = updater->MakeField<std::vector<int>>("lateList");
         updater->CommitUpdate();
      }
      // Small whole numbers, which every one of these fields holds exactly.
      auto whole = [] { return int(100 * draw()); };
      *number = whole(), *flag = draw() > 0, *truncatedValue = whole(), *quantizedValue = whole();
      *fixed = {std::int16_t(whole()), std::int16_t(whole())};
      *maybe = entry % 3 ? std::optional<float>(whole()) : std::nullopt;
      listed->clear();
      direction->clear();
      std::vector<double> phi;
      for (int i = 0; i < entry % 4; ++i) {
         listed->push_back(whole());
         phi.push_back(whole());
         direction->push_back({phi.back()});
      }
      if (entry >= added) {
         *late = whole();
         lateList->assign(entry % 3, whole());
      }
      double count = listed->size(), maybeValue = maybe->value_or(NAN);
      note(prefix + "number", number.get());
      note(prefix + "flag", flag.get());
      note(prefix + "truncated", truncatedValue.get());
      note(prefix + "quantized", quantizedValue.get());
      note(prefix + "fixed", fixed->data(), 2);
      note(prefix + "maybe", &maybeValue);
      note(prefix + "listed", *listed);
      note(prefix + "alias", *listed);
      note(prefix + "count", &count);
      note(prefix + "direction.phi", phi);
      note(prefix + "late", late.get());
      note(prefix + "lateList", *lateList);
      writer->Fill();
      if (entry == 20 || entry == 130)
         writer->CommitCluster();
   }
}

void samples()
{
   packedLeaves();
   packedMembers();
   sharedNames();
   unusualBaskets("no_offsets.root", true);
   unusualBaskets("unflushed.root", false);
   ntuple();
   std::ofstream out("values.json");
   out << std::setprecision(17);
   const char *separator = "{\n";
   for (auto &[key, entries] : values) {
      out << separator << '"' << key << "\": [";
      separator = ",\n";
      for (size_t entry = 0; entry < entries.size(); ++entry) {
         out << (entry ? ",[" : "[");
         for (size_t i = 0; i < entries[entry].size(); ++i) {
            out << (i ? "," : "");
            if (std::isnan(entries[entry][i]))
               out << "null";
            else
               out << entries[entry][i];
         }
         out << "]";
      }
      out << "]";
   }
   out << "\n}\n";
}
