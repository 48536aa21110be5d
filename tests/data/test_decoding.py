import gzip
import random

import pytest

from hf_pretrain.data.decoding import TextFile
from hf_pretrain.data.file import File
from hf_pretrain.messages import UserError

ENGLISH = "The café’s crème brûlée costs £5 — “worth it”, she said.\nA naïve reviewer disagreed.\n"
ASCII = "I want to top up my card, please, and what is the fee?\n" * 30
SIMPLIFIED = "今天的天气很好，我们一起去公园踢足球。\n晚上回家以后，妈妈做了一桌子菜。\n"
TRADITIONAL = "今天的天氣很好，我們一起去公園踢足球。\n晚上回家以後，媽媽做了一桌子菜。\n"


@pytest.fixture
def read(tmp_path):
    def read(content, encoding=None):
        path = tmp_path / "notes.txt"
        path.write_bytes(content)
        return "".join(TextFile(File(path, path.name), encoding).lines())

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_decides_and_is_not_text(read, capsys, encoding):
    content = ("\ufeff" + ENGLISH + SIMPLIFIED).encode(encoding)
    assert read(content) == read(content, "gbk") == ENGLISH + SIMPLIFIED
    assert ("read as" in capsys.readouterr().err) == (encoding != "utf-8")


@pytest.mark.parametrize("text", ["é\n", "好\n", "👍👍,1\n★★★☆☆,0\n", "¯\\_(ツ)_/¯\n", "charset=cp1252 é\n"])
def test_valid_utf8_is_never_taken_for_anything_else(read, capsys, text):
    assert read(text.encode()) == text
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("text", "encoding", "printed"),
    [
        (ENGLISH, "cp1252", "Windows-1252"),
        ("One café in a file of ASCII.\n", "cp1252", "Windows-1252"),
        ("My card isn’t working\n", "cp1252", "Windows-1252"),
        (ASCII + "I’m sure it’s in São Paulo.\n" + ASCII, "cp1252", "Windows-1252"),
        (SIMPLIFIED, "gbk", "GBK"),
        (TRADITIONAL, "gbk", "GBK"),
        (SIMPLIFIED + "😀\n", "gb18030", "GBK"),
        (TRADITIONAL, "big5", "Big5"),
        ("Plain ASCII is valid UTF-8 even in UTF-16.\n", "utf-16-le", "UTF-16"),
        (ENGLISH, "utf-16-be", "UTF-16"),
        (SIMPLIFIED, "utf-16-le", "UTF-16"),
    ],
)
def test_the_chosen_encoding_is_used_and_printed(read, capsys, text, encoding, printed):
    assert read(text.encode(encoding)) == text
    assert capsys.readouterr().err.count(printed) == 1


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("北京", "gb18030"), (ASCII + "Send it to 北京 now.\n" + ASCII, "gb18030"), ("it’s\n", "cp1252")],
)
def test_readings_that_tie_are_left_to_the_user(read, text, encoding):
    with pytest.raises(UserError, match=rf"notes\.txt reads equally well.*data\.encoding=.*{encoding}"):
        read(text.encode(encoding))
    assert read(text.encode(encoding), encoding) == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Сегодня хорошая погода, и мы идём в парк.", "cp1251"),
        ("오늘은 날씨가 좋아서 공원에 갑니다", "euc_kr"),
        ("今日はとても天気がいいので、公園へ行きます。", "shift_jis"),
        ("今日はとても天気がいいので、公園へ行きます。", "euc_jp"),
        ("Zażółć gęślą jaźń, mały chłopcze.", "cp1250"),
        (ENGLISH, "mac_roman"),
        ("好", "gbk"),
    ],
)
def test_any_other_encoding_can_be_named(read, text, encoding):
    assert read(f"first line\n{text}".encode(encoding), encoding) == f"first line\n{text}"


@pytest.mark.parametrize(("text", "encoding"), [(ENGLISH, "cp1252"), (SIMPLIFIED, "gbk"), (TRADITIONAL, "big5")])
def test_the_first_byte_outside_ascii_may_come_late(read, text, encoding):
    text = "A line of plain ASCII.\n" * 100_000 + text
    assert read(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("start", ["", "a"])
@pytest.mark.parametrize("line_end", ["\n", " "])
def test_a_large_file_is_not_cut_inside_a_character(read, encoding, start, line_end):
    text = start + SIMPLIFIED.replace("\n", line_end) * 3000
    assert read(text.encode(encoding)) == text


def test_a_late_fault_in_a_chosen_encoding_names_its_line(read):
    with pytest.raises(UserError, match=r"notes\.txt, line 6001: not valid GBK.*Mend that line.*data\.encoding"):
        read(SIMPLIFIED.encode("gbk") * 3000 + b"\xff\n")


def test_a_damaged_byte_in_chinese_names_its_line(read):
    with pytest.raises(UserError, match="line 3: not valid UTF-8"):
        read(SIMPLIFIED.encode() + b"\xff" + SIMPLIFIED.encode())


def test_a_fault_is_found_however_late_it_comes(read):
    with pytest.raises(UserError, match="line 200001"):
        read("足球 ok\n".encode() * 200_000 + b"\xe8\xb6")


@pytest.mark.parametrize("content", [random.Random(0).randbytes(5000), bytes(range(256)), b"a.txt" + bytes(500) + b"x"])
def test_binary_data_is_refused(read, content):
    with pytest.raises(UserError, match=r"notes\.txt, line 1.*binary.*data\.encoding"):
        read(content)


def test_one_setting_serves_a_mix_of_files(read):
    assert read(SIMPLIFIED.encode("gbk"), "gbk") == read(SIMPLIFIED.encode(), "gbk") == SIMPLIFIED


def test_a_wrong_setting_is_refused(read):
    with pytest.raises(UserError, match=r"Unknown data\.encoding klingon"):
        read(b"text", "klingon")
    with pytest.raises(UserError, match="line 1: not valid ascii"):
        read(SIMPLIFIED.encode("gbk"), "ascii")


def test_every_kind_of_line_end_is_a_line_feed(read):
    assert read(b"one\r\ntwo\rthree\nfour") == "one\ntwo\nthree\nfour"


def test_a_download_that_was_cut_short_is_refused(read):
    with pytest.raises(UserError, match=r"notes\.txt: it is damaged or incomplete"):
        read(gzip.compress(ENGLISH.encode())[:-12])
