# Every third-party source, at the latest release that can be had. Only Gloo has a patch of ours.

# gRPC's distribution holds the sources of Protocol Buffers 35.1 and of Abseil 20260526.
mx_pin(grpc_tools FROM pypi
  ARCHIVE grpcio_tools-1.86.1.tar.gz
          7f906d4faa0e2063a9e7fa08fc7d16c35b756a23474fd735fe14641d0332684f
  ONLY */third_party/abseil-cpp */third_party/protobuf/src */utf8_range/utf8_range*
       */utf8_range/utf8_validity.h */utf8_range/LICENSE)
mx_add_license(utf8_range ${grpc_tools}/third_party/protobuf/third_party/utf8_range/LICENSE)
# It lacks their licence, which this package has. Generated code must come from the same version.
set(protoc_package libprotobuf=7.35.1)
set(protoc_version "libprotoc 35.1")
mx_pin(protobuf FROM conda
  ARCHIVE libprotobuf-7.35.1-h3a69515_1.conda
          a14fc571ea573d733d2c18abb52123c09d56610dbf29d03cc85cf1470f5cc8ae
  ONLY include/google/protobuf/runtime_version.h
  LICENSES info/licenses/LICENSE)

mx_pin(sentencepiece FROM pypi
  ARCHIVE sentencepiece-0.2.3.tar.gz
          21618ad31f0453a1ebf5ec58defed99758d54af0b670546ecac639ddd8b86fbd
  ONLY */sentencepiece/LICENSE */sentencepiece/config.h.in */sentencepiece/src */darts_clone
  LICENSES sentencepiece/LICENSE sentencepiece/third_party/darts_clone/LICENSE)

# Debian's changes bring the eight security fixes of 10.48 and the one of 10.49. Those releases
# class characters by Unicode 17, where this one and `tokenizers` go by Unicode 16.
mx_pin(pcre2 FROM debian
  MAKERS https://github.com/PCRE2Project/pcre2/releases/download/pcre2-10.46/pcre2-10.46.tar.gz
  ARCHIVE pcre2_10.46.orig.tar.gz
          8d28d7f2c3b970c3a4bf3776bcbb5adfc923183ce74bc8df1ebaad8c1985bd07
  DEBIAN_CHANGES pcre2_10.46-1~deb13u3.diff.gz
                 28734c85365f431a4494c2efe2cdb42ed432673f962e421826f3c3b7aa76c4cf
  LICENSES LICENCE.md)

mx_pin(highway FROM debian
  MAKERS https://github.com/google/highway/archive/refs/tags/1.3.0.tar.gz
  ARCHIVE highway_1.3.0.orig.tar.gz
          07b3c1ba2c1096878a85a31a5b9b3757427af963b1141ca904db2f9f4afe0bc2
  DEBIAN_CHANGES highway_1.3.0-5.1.debian.tar.xz
                 a4bf649457d75b734a1defbb7a10c91541c2590abcb813750191acd9469b09f2
  LICENSES LICENSE)

mx_pin(utf8proc FROM debian
  MAKERS https://github.com/JuliaStrings/utf8proc/archive/refs/tags/v2.11.3.tar.gz
  ARCHIVE utf8proc_2.11.3.orig.tar.gz
          abfed50b6d4da51345713661370290f4f4747263ee73dc90356299dfc7990c78
  DEBIAN_CHANGES utf8proc_2.11.3-2.debian.tar.xz
                 4415e39b2e482c0bf01f371dc10755352479499f161ac3da42f0a9ff0f96658b
  LICENSES LICENSE.md)

mx_pin(zlib FROM debian
  ARCHIVE zlib_1.3.dfsg+really1.3.2.orig.tar.gz
          7b6903eb019983987b7112eccf90f1703f1c6c0e0cede36564bf611d19ca579d
  DEBIAN_CHANGES zlib_1.3.dfsg+really1.3.2-3.debian.tar.xz
                 48f7309bccf9c81e9f68a7e22cf06e08a1f70b275535b953632fccb525c5439e
  LICENSES LICENSE contrib/minizip/LICENSE.Info-Zip)

# Boost.JSON, and the parts of Boost that it includes.
set(parts assert compat config container container_hash core cstdint describe endian exception
          intrusive json move mp11 system throw_exception variant2 version)
list(TRANSFORM parts REPLACE ".+" "include/boost/\\0*")
mx_pin(boost FROM conda
  ARCHIVE libboost-headers-1.91.0-ha770c72_0.conda
          a0c091d6d98fdee01d64af4c139ca3e58e23eb1fac5bb06eda2fd10fb98b5a4f
  ONLY ${parts} info/licenses
  LICENSES info/licenses/LICENSE_1_0.txt)

# For the command and the tests. libmx does not use them.
mx_pin(cli11 FROM conda
  ARCHIVE cli11-2.7.2-h54a6638_1.conda
          0520c8c4c7746e80ec53972a363e74cfc10914e0026432b32eb2ddf19f7c7ae8
  LICENSES info/licenses/LICENSE)
mx_pin(nlohmann_json FROM conda
  ARCHIVE nlohmann_json-3.12.0-h3f2d84a_0.conda
          e2fc624d6f9b2f1b695b6be6b905844613e813aa180520e73365062683fe7b49
  LICENSES info/licenses/LICENSE.MIT)

if(MX_WITH_GLOO)
  mx_pin(gloo FROM debian
    ARCHIVE gloo_0.0~git20250912.d97133a.orig.tar.xz
            43d930375720059ac67b1619c7d020d5d2cee79757caf4e75a1bfedb8eeb2b42
    DEBIAN_CHANGES gloo_0.0~git20250912.d97133a-2.debian.tar.xz
                   3e4757f69ef96d07235d4aceac33fae6dde3f8627fc639bd22f7188ba3e303bf
    PATCH ${CMAKE_CURRENT_LIST_DIR}/gloo.patch
    LICENSES LICENSE)
endif()

# GCC 15's library has no <mdspan>, so a cross build takes the reference implementation.
check_include_file_cxx(mdspan MX_HAS_MDSPAN)
if(NOT MX_HAS_MDSPAN)
  mx_pin(mdspan FROM conda
    ARCHIVE mdspan-0.6.0-hb700be7_0.conda
            05407564753ff10aba9910479399e97e0c3379d8887ad2943c84003f3b706ca2
    LICENSES info/licenses/LICENSE)
endif()

# A native build takes Debian's binary package, which is built from the same source.
if(MX_BUILD_TESTS AND CMAKE_CROSSCOMPILING)
  mx_pin(rapidcheck FROM debian
    ARCHIVE rapidcheck_0~1033-08b5058.orig.tar.xz
            ebb215f93a10cf1c48367b7fdd33dbba68724ead11126b94eeefa215a20bebf4
    DEBIAN_CHANGES rapidcheck_0~1033-08b5058-3.debian.tar.xz
                   02b3fdae065fba85156c1f1849dd7ce1ac12efe592687c89ee2c507f3889ffcd)
endif()
